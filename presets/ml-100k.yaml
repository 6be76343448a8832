# MovieLens-100k at the paper's sizes: both forms, at rank 32 and at the paper's rank of 8.
teachers:
  recipe: {steps: 2500}
distill:
  summaries:
    - {method: farzi-labelled, sizes: [10x150, 50x50], seeds: [0, 1, 2], precisions: [float32, float16]}
    - {method: farzi, sizes: [10x150, 50x50], seeds: [0, 1, 2]}
    - {method: farzi-labelled, sizes: [10x150, 50x50], seeds: [0, 1, 2], rank: 8, precisions: [float32, float16]}
    - {method: farzi, sizes: [10x150, 50x50], seeds: [0, 1, 2], rank: 8}
evaluate:
  students:
    - {name: sasrec}
    - {name: gru4rec, sizes: [50x50], methods: [farzi-labelled]}
    - {name: fmlp, sizes: [50x50], methods: [farzi-labelled]}
  seeds: [0, 1, 2]
