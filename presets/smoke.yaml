# Every stage in about a minute, to check a set-up. Its results mean nothing.
subsample: {baselines: [random, head]}
teachers:
  count: 2
  models: [{name: sasrec}]
  recipe: &real {steps: 30, batch_events: 400, context: 10}
  checks: 2
distill:
  summaries:
    - {method: soft-label, sizes: [2x10, 4x10, 8x10, 16x10]}
    - {method: farzi-labelled, sizes: [4x10]}
    - {method: farzi, sizes: [4x10]}
  rank: 8
  recipe: {steps: 20}
  refinement: {steps: 4, window: 3, real_events: 200, checks: 2}
evaluate:
  full_recipe: *real
  students: [{name: sasrec}, {name: gru, sizes: [4x10]}, {name: fmlp, sizes: [4x10]}]
  checks: 2
scaling: {resamples: 20}
