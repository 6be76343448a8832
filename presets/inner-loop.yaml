# The paper's figure 5: the inner optimiser, and the number of inner steps that are differentiated.
distill:
  summaries:
    - {method: farzi, sizes: [10x150], refinement: {window: 3}}
    - {method: farzi, sizes: [10x150]}
    - {method: farzi, sizes: [10x150], refinement: {window: 30}}
    - {method: farzi, sizes: [10x150], refinement: {optimizer: sgd, window: 3}}
    - {method: farzi, sizes: [10x150], refinement: {optimizer: sgd}}
    - {method: farzi, sizes: [10x150], refinement: {optimizer: sgd, window: 30}}
evaluate:
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
