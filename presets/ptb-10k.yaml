# The Penn Treebank with its official split and all 10,000 words. This is sized for a GPU.
ingest:
  source: ptb
teachers:
  count: 1
  models:
    - {name: gru4rec, width: 256, dropout: 0.25}
    - {name: transformer, width: 256, layers: 2, heads: 4, dropout: 0.2}
    - {name: fmlp, width: 256, layers: 2, dropout: 0.25}
  recipe: {steps: 3000, lr: 0.005, weight_decay: 0.25, batch_events: 4000}
  checks: 2
distill:
  summaries: [{method: soft-label, sizes: [1850x25]}]
  inputs: generated
  rank: 256
  recipe: {steps: 1200, lr: 0.01, weight_decay: 0.05, batch_events: 3200, context: 25, dropout_scale: 0.5}
evaluate:
  students:
    - {name: gru4rec, width: 96, dropout: 0.15}
    - {name: gru, width: 96, dropout: 0.15}
  seeds: [0, 1, 2]
  checks: 4
  full_recipe: {steps: 2000, lr: 0.01, weight_decay: 0.1, batch_events: 4000}
