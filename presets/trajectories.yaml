# The paper's figure 6b: the number of teachers.
teachers: {slack: .inf, count: 8, models: [{name: sasrec}]}
subsample: {baselines: []}
distill:
  inputs: real
  summaries:
    - {method: farzi-labelled, sizes: [10x50], teacher_count: 1}
    - {method: farzi-labelled, sizes: [10x50], teacher_count: 2}
    - {method: farzi-labelled, sizes: [10x50], teacher_count: 4}
    - {method: farzi-labelled, sizes: [10x50]}
  refinement: {steps: 40, checks: 2}
evaluate:
  equal_cost: false
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
