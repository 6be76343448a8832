# The pipeline's settings, one section a stage. docs/reference/params.md lists all of them.
# To try a change without editing this file: farzi run --set distill.rank=8

ingest:
  source: ml-100k  # or your own file, folder or list of them
  reading: {}  # columns and the like, where detection is not enough: {user: visitor, item: sku}

subsample:
  share: 1.0  # of the training sequences

teachers:
  count: 4
  models: null  # a mix that follows the data; or a list, such as [{name: 'my_models:make'}]

distill:
  summaries:  # A size is sequences x events. auto follows the catalogue.
    - {method: soft-label, sizes: [2x50, 5x50, 10x50, auto]}
    - {method: farzi-labelled, sizes: [10x50], refinement: {steps: 40, checks: 2}}
  rank: null  # 32, or chosen with the size
  precision: coded  # or plain tensors: float32, float16 or int8

evaluate:
  students:  # The report leads with the first. Name your own as 'my_models:make'.
    - {name: sasrec}
    - {name: gru}
  seeds: [0]

scaling:
  share: 0.95  # find the size that closes this share of the gap from popularity to the full data

report:
  share: 0.95  # lead with the smallest summary that has this share of the full data's quality

ridge:
  datasets: {}  # labelled vectors, for closed-form distillation: {digits: digits.npz}
