# The paper's table 1: summaries from each kind of teacher, given to each kind of student.
teachers:
  models: [{name: sasrec}, {name: gru4rec}]
distill:
  summaries:
    - {method: farzi-labelled, sizes: [50x150], teachers: [sasrec]}
    - {method: farzi-labelled, sizes: [50x150], teachers: [gru4rec]}
evaluate:
  students: [{name: sasrec}, {name: gru4rec}, {name: fmlp}]
  seeds: [0, 1, 2]
