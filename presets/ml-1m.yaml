# MovieLens-1M at the paper's size and rank.
ingest: {source: ml-1m}
teachers:
  models: [{name: sasrec, dropout: 0.1}]
  recipe: {steps: 5000, weight_decay: 0.03}
distill:
  summaries:
    - {method: farzi-labelled, sizes: [100x100]}
    - {method: farzi, sizes: [100x100]}
  refinement: {steps: 150, checks: 2}
evaluate:
  students: [{name: sasrec, dropout: 0.1}]
  seeds: [0, 1, 2]
  checks: 4
