# Does a summary rank twelve student settings as MovieLens-1M itself does?
ingest: {source: ml-1m}
teachers:
  models: [{name: sasrec, dropout: 0.1}]
  recipe: {steps: 5000, weight_decay: 0.03, dropout_scale: 0.0}
distill:
  inputs: real
  summaries: [{method: soft-label, sizes: [100x100]}]
  recipe: {steps: 1000, weight_decay: 0.03}
evaluate:
  students:
    - {name: sasrec, dropout: 0.1}
    - {name: sasrec, dropout: 0.1, width: 8}
    - {name: sasrec, dropout: 0.1, width: 16}
    - {name: sasrec, dropout: 0.1, width: 48}
    - {name: sasrec, dropout: 0.1, width: 16, layers: 2}
    - {name: sasrec, dropout: 0.5}
    - {name: sasrec, dropout: 0.3, width: 16}
    - {name: sasrec, dropout: 0.1, lr_scale: 0.1}
    - {name: gru4rec, dropout: 0.1, width: 16}
    - {name: fmlp, dropout: 0.1}
    - {name: fmlp, dropout: 0.1, width: 16}
    - {name: fmlp, dropout: 0.5, width: 16}
  checks: 3
  full_recipe: {steps: 5000, weight_decay: 0.03}
