# MovieLens-1M at the paper's size and rank.
ingest: {source: ml-1m}
teachers:
  recipe: {steps: 5000, weight_decay: 0.03}
distill:
  summaries:
    - {method: farzi-labelled, sizes: [100x100]}
    - {method: farzi, sizes: [100x100]}
  refinement: {steps: 200}
evaluate:
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
