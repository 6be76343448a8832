# MovieLens-1M at the paper's size and rank. On validation data, both the full data and the labelled
# form are better without dropout; the tied form and the samples keep it.
ingest: {source: ml-1m}
teachers:
  slack: .inf
  models: [{name: sasrec, dropout: 0.1}]
  recipe: &real {steps: 5000, weight_decay: 0.03, dropout_scale: 0.0}
distill:
  precision: float32
  inputs: real
  summaries:
    - method: farzi-labelled
      sizes: [100x100]
      recipe: {weight_decay: 0.03, dropout_scale: 0.0}
      refinement: {steps: 80, checks: 1}
    - {method: farzi, sizes: [100x100]}
  refinement: {steps: 150, checks: 2}
evaluate:
  full_recipe: *real
  students:
    - {name: sasrec, dropout: 0.1}
    - {name: gru, dropout: 0.1, methods: [farzi-labelled, random, equal-cost], ranks: [32]}
  seeds: [0, 1, 2]
  checks: 4
