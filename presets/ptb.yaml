# The Penn Treebank with its official split and the 2,000 commonest words.
ingest:
  source: ptb
  filters: {max_vocabulary: 2000}
teachers:
  models: [{name: transformer, dropout: 0.0}]
  recipe: {steps: 3000, weight_decay: 0.03}
distill:
  summaries:
    - {method: farzi-labelled, sizes: [400x50]}
    - {method: farzi, sizes: [400x50]}
    - {method: farzi-labelled, sizes: [400x50], rank: 8}
  recipe: {lr: 0.02, weight_decay: 0.03}
evaluate:
  students:
    - {name: transformer, dropout: 0.0}
    - {name: rnn, dropout: 0.0, methods: [soft-label, farzi-labelled]}
  seeds: [0, 1, 2]
