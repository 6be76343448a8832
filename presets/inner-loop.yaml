# The paper's figure 5: the inner optimiser, and the number of inner steps that are differentiated.
subsample: {baselines: []}
teachers: {slack: .inf, models: [{name: sasrec}]}
distill:
  inputs: real
  summaries:
    - {method: farzi, sizes: [10x50], refinement: {window: 3}}
    - {method: farzi, sizes: [10x50]}
    - {method: farzi, sizes: [10x50], refinement: {window: 30}}
    - {method: farzi, sizes: [10x50], refinement: {optimizer: sgd, window: 3}}
    - {method: farzi, sizes: [10x50], refinement: {optimizer: sgd}}
    - {method: farzi, sizes: [10x50], refinement: {optimizer: sgd, window: 30}}
  refinement: {steps: 40, checks: 2}
evaluate:
  equal_cost: false
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
