# MovieLens-100k over three student seeds: the figures in docs/results.md.
distill:
  summaries:
    - {method: soft-label, sizes: [50x50]}
    - {method: farzi-labelled, sizes: [10x50]}
    - {method: farzi, sizes: [10x50]}
evaluate:
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
