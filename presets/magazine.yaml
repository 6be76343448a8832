# Amazon Magazine Subscriptions (2018), users with at least three ratings, as in the paper.
ingest:
  source: magazine
  filters: {min_length: 3}
teachers:
  recipe: {steps: 200, batch_events: 400, context: 10}
distill:
  summaries:
    - {method: farzi-labelled, sizes: [10x10]}
    - {method: farzi, sizes: [10x10]}
    - {method: farzi-labelled, sizes: [10x10], rank: 8}
  refinement: {real_events: 800}
evaluate:
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
