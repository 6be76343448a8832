# The paper's table 1: summaries from each kind of teacher, given to each kind of student.
subsample: {baselines: []}
teachers:
  slack: .inf
  count: 2
  models: [{name: sasrec}, {name: gru4rec}]
distill:
  inputs: real
  summaries:
    - {method: farzi-labelled, sizes: [50x150], teachers: [sasrec]}
    - {method: farzi-labelled, sizes: [50x150], teachers: [gru4rec]}
  recipe: {steps: 750}
  refinement: {steps: 40, checks: 1}
evaluate:
  equal_cost: false
  students:
    - {name: sasrec, methods: [farzi-labelled]}
    - {name: gru4rec, methods: [farzi-labelled]}
    - {name: fmlp, methods: [farzi-labelled]}
  seeds: [0, 1, 2]
