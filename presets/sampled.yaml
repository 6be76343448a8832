# What the sampled head costs in quality: 256 of MovieLens-100k's 1,682 items scored at each step.
# The teachers are those of the ml-100k preset, whose full-data student scores all items.
subsample: {baselines: []}
teachers:
  slack: .inf
  models: [{name: sasrec}]
  recipe: {steps: 2500}
distill:
  inputs: real
  summaries:
    - {method: soft-label, sizes: [50x50], recipe: {candidates: 256}}
    - {method: soft-label, sizes: [10x150], recipe: {candidates: 256}}
evaluate:
  equal_cost: false
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
  full_recipe: {steps: 2500, candidates: 256}
