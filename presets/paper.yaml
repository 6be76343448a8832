# The published settings on MovieLens-100k: a random start, 100 trajectories, and 4,000 outer steps
# of 200 inner ones. This is sized for a GPU.
teachers:
  models: [{name: sasrec}]
  count: 100
  slack: .inf
  recipe: &real {context: 150}
distill:
  precision: float32
  inputs: real
  summaries: [{method: farzi, sizes: [10x150, 50x50]}]
  rank: 8
  start: random
  recipe: {steps: 200, lr: 0.01, weight_decay: 0.0, context: 150, batch_events: 2500}
  refinement:
    {steps: 4000, window: 200, starts_from: teachers, targets: events, real_events: 51200, checks: 40}
evaluate:
  full_recipe: *real
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
