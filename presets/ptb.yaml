# The Penn Treebank with its official split and the 2,000 commonest words.
ingest:
  source: ptb
  filters: {max_vocabulary: 2000, min_users: 1}
teachers:
  slack: .inf
  count: 2
  models: [{name: transformer, dropout: 0.0}]
  recipe: &real {steps: 2500, weight_decay: 0.03}
  checks: 4
distill:
  precision: float32
  inputs: real
  summaries:
    - {method: farzi-labelled, sizes: [400x50]}
    - {method: farzi-labelled, sizes: [400x50], rank: 8}
    - {method: farzi, sizes: [400x50], rank: 8, inputs: generated}
    - {method: soft-label, sizes: [400x50], rank: auto}
  recipe: {steps: 1300, lr: 0.02, weight_decay: 0.03}
  refinement: {checks: 1}
evaluate:
  full_recipe: *real
  students:
    - {name: transformer, dropout: 0.0}
    - {name: gru, dropout: 0.0, methods: [farzi-labelled, random, equal-cost], ranks: [32]}
    - {name: rnn, dropout: 0.0, methods: [farzi-labelled], ranks: [32]}
  seeds: [0, 1, 2]
  checks: 3
