# distilgpt2 on the State of the Union addresses. It needs the hf extra (docs/language-models.md).
ingest:
  source: state-union
  reading: {tokenizer: 'hf:distilbert/distilgpt2'}
subsample: {baselines: []}
teachers:
  models: [{name: 'hf:distilbert/distilgpt2'}]
  recipe: {steps: 80, lr: 0.0003, schedule: short, weight_decay: 0.0, batch_events: 768, context: 48, candidates: 0, dropout_scale: 0.0}
distill:
  summaries: [{method: soft-label, sizes: [128x48]}]
  student_steps: 16
evaluate:
  students: [{name: 'hf:distilbert/distilgpt2'}]
  seeds: [0, 1, 2]
