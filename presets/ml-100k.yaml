# MovieLens-100k at the paper's sizes: the labelled form, and both forms at the paper's rank of 8.
teachers:
  slack: .inf
  models: [{name: sasrec}]
  recipe: &real {steps: 2500}
distill:
  precision: float32
  inputs: real
  summaries:
    - {method: farzi-labelled, sizes: [10x150, 50x50], seeds: [0, 1, 2]}
    - {method: farzi-labelled, sizes: [10x150, 50x50], rank: 8}
    - {method: farzi, sizes: [10x150, 50x50], rank: 8, inputs: generated}
  refinement: {checks: 1}
evaluate:
  full_recipe: *real
  students:
    - {name: sasrec}
    - {name: gru, methods: [farzi-labelled, random, equal-cost], ranks: [32]}
    - {name: gru4rec, sizes: [50x50], methods: [farzi-labelled], ranks: [32]}
    - {name: fmlp, sizes: [50x50], methods: [farzi-labelled], ranks: [32]}
  seeds: [0, 1, 2]
