# Quality against bytes on MovieLens-100k: fixed ranks, rank auto and half precision, unrefined.
subsample: {baselines: []}
teachers:
  models: [{name: sasrec}]
  recipe: {steps: 2500}
distill:
  inputs: real
  summaries:
    - {method: soft-label, sizes: [50x50], rank: 4}
    - {method: soft-label, sizes: [50x50], rank: 8, precisions: [float32, float16]}
    - {method: soft-label, sizes: [50x50], rank: 16}
    - {method: soft-label, sizes: [50x50], rank: auto, precisions: [float32, float16]}
    - {method: soft-label, sizes: [50x50], precisions: [float32, float16]}
    - {method: soft-label, sizes: [50x50], rank: 64}
evaluate:
  equal_cost: false
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
