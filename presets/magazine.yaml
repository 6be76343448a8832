# Amazon Magazine Subscriptions (2018), users with at least three ratings, as in the paper.
ingest:
  source: magazine
  split: {method: last-event}
  reading: {keep_duplicates: true}
  filters: {min_length: 3, min_users: 1}
teachers:
  slack: .inf
  models: [{name: sasrec, dropout: 0.5}]
  recipe: &real {steps: 400, weight_decay: 1.0, batch_events: 400, context: 10}
distill:
  precision: float32
  inputs: real
  summaries:
    - {method: farzi-labelled, sizes: [10x10], recipe: &short {context: 3, steps: 300, lr: 0.02}}
    - {method: farzi-labelled, sizes: [10x10], rank: 8, recipe: *short}
    - {method: farzi, sizes: [10x10], rank: 8, inputs: generated, recipe: {steps: 300, lr: 0.02}}
  recipe: {dropout_scale: 0.0}
  refinement: {steps: 240, lr: 0.02, real_events: 800}
evaluate:
  full_recipe: *real
  students:
    - {name: sasrec, dropout: 0.5}
    - {name: gru, dropout: 0.5, methods: [farzi-labelled, random, equal-cost], ranks: [32]}
  seeds: [0, 1, 2]
