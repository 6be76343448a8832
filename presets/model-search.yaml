# Does a summary rank twelve student settings as MovieLens-1M itself does?
ingest: {source: ml-1m}
teachers:
  recipe: {steps: 5000, weight_decay: 0.03}
distill:
  summaries: [{method: soft-label, sizes: [100x100]}]
evaluate:
  students:
    - {name: sasrec}
    - {name: sasrec, width: 8}
    - {name: sasrec, width: 16}
    - {name: sasrec, width: 64}
    - {name: sasrec, layers: 2}
    - {name: sasrec, dropout: 0.5}
    - {name: sasrec, lr_scale: 0.1}
    - {name: gru4rec}
    - {name: gru4rec, width: 16}
    - {name: fmlp}
    - {name: fmlp, width: 16}
    - {name: fmlp, dropout: 0.5}
