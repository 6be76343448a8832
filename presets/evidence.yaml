# MovieLens-100k over three student seeds, with teachers and full-data students trained for longer.
teachers:
  recipe: {steps: 2500}
distill:
  summaries:
    - {method: farzi-labelled, sizes: [10x50, 50x50]}
    - {method: farzi, sizes: [10x50]}
evaluate:
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
