# One scaling law over summary size and student width together.
subsample: {baselines: []}
teachers: {slack: .inf, models: [{name: sasrec}]}
distill:
  inputs: real
  summaries: [{method: soft-label, sizes: [2x50, 5x50, 10x50, 20x50, 50x50]}]
evaluate:
  equal_cost: false
  students:
    - {name: sasrec}
    - {name: sasrec, width: 4, methods: [soft-label]}
    - {name: sasrec, width: 8, methods: [soft-label]}
    - {name: sasrec, width: 16, methods: [soft-label]}
  seeds: [0, 1, 2]
