# Up to what cost does a summary of MovieLens-1M beat its full data? The student's steps vary.
ingest: {source: ml-1m}
subsample: {baselines: []}
distill:
  summaries:
    - {method: soft-label, sizes: [1975x25], student_steps: 100}
    - {method: soft-label, sizes: [1975x25], student_steps: 300}
    - {method: soft-label, sizes: [1975x25], student_steps: 1000}
    - {method: soft-label, sizes: [1975x25], student_steps: 3000}
    - {method: soft-label, sizes: [1975x25], student_steps: 9000}
  recipe: {context: 25}
evaluate:
  students: [{name: sasrec, dropout: 0.0}]
  seeds: [0, 1, 2]
  checks: 2
  full_recipe: {steps: 9400}  # Tuning on validation data chose these steps, with no dropout.
