# The Penn Treebank with its official split and all 10,000 words. It takes hours on two cores.
ingest:
  source: ptb
  filters: {min_users: 1}
teachers:
  slack: .inf
  count: 1
  models:
    - {name: gru4rec, width: 192, dropout: 0.25}
    - {name: transformer, width: 128, layers: 2, heads: 4, dropout: 0.15}
  recipe: {steps: 6000, lr: 0.006, weight_decay: 0.15, batch_events: 2400}
  checks: 2
distill:
  summaries: [{method: soft-label, sizes: [1850x25]}]
  inputs: generated
  rank: 160
  recipe: {steps: 8000, lr: 0.005, schedule: short, weight_decay: 0.15, batch_events: 450, context: 25, dropout_scale: 0}
evaluate:
  students:
    - {name: gru4rec, width: 96, dropout: 0.15}
    - {name: gru, width: 96, dropout: 0.15}
  seeds: [0, 1, 2]
  checks: 4
  full_recipe: {steps: 3000, lr: 0.01, weight_decay: 0.1, batch_events: 2400}
