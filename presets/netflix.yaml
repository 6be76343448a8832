# The Netflix Prize data, which you supply: farzi run --preset netflix --set ingest.path=FOLDER
# FOLDER holds only mv_*.txt or combined_data_*.txt files. This is sized for a GPU.
ingest: {source: netflix, split: {method: last-event}}
teachers:
  slack: .inf
  models: [{name: sasrec}]
  recipe: &real {steps: 50000, batch_events: 12800, weight_decay: 0.01}
distill:
  inputs: real
  summaries:
    - {method: farzi-labelled, sizes: [500x200]}
    - {method: farzi, sizes: [500x200]}
  recipe: {batch_events: 5000, weight_decay: 0.01}
  refinement: {steps: 500, real_events: 12800}
evaluate:
  full_recipe: *real
  students: [{name: sasrec}]
  seeds: [0, 1, 2]
