# Quality against bytes on MovieLens-100k: fixed ranks, rank auto and each encoding, unrefined.
subsample: {baselines: []}
teachers:
  slack: .inf
  models: [{name: sasrec}]
  recipe: &real {steps: 2500}
distill:
  inputs: real
  summaries:
    - {method: soft-label, sizes: [50x50], rank: 4}
    - {method: soft-label, sizes: [50x50], rank: 8, precisions: [coded, float32, float16]}
    - {method: soft-label, sizes: [50x50], rank: 16}
    - {method: soft-label, sizes: [50x50], rank: auto, precisions: [coded, float32, float16]}
    - {method: soft-label, sizes: [50x50], precisions: [coded, float32, float16]}
    - {method: soft-label, sizes: [50x50], rank: 64}
evaluate:
  full_recipe: *real
  equal_cost: false
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
