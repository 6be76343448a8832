# The paper's table 2, at 10x50: each objective with SGD and with Adam inside, from one start, with
# the same numbers of outer and inner steps. The last entry is Farzi's own default.
teachers: {slack: .inf, models: [{name: sasrec}]}
distill:
  inputs: real
  summaries:
    - {method: dc, sizes: [10x50], refinement: {optimizer: sgd}}
    - {method: dc, sizes: [10x50]}
    - {method: mm, sizes: [10x50], refinement: {optimizer: sgd}}
    - {method: mm, sizes: [10x50]}
    - {method: mtt, sizes: [10x50], refinement: {optimizer: sgd}}
    - {method: mtt, sizes: [10x50]}
    - {method: farzi, sizes: [10x50], refinement: {starts_from: teachers}}
    - {method: farzi, sizes: [10x50]}
  refinement: {checks: 2}
evaluate:
  equal_cost: false
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
