# The pipeline's settings, one section a stage. They are checked before anything runs.
# To try a change without editing this file: farzi run --set distill.rank=8

ingest:
  source: ml-100k  # ml-100k, ml-1m, magazine, ptb, state-union, netflix; or your own file, folder or list of them
  path: null  # a local copy of a named source; null downloads it
  verify: true  # check that copy against the published checksum
  reading: {}  # columns, separator, encoding and the like, where detection is not enough (docs/data.md)
  filters:
    min_count: 1  # drop tokens that occur less often
    max_vocabulary: null  # keep only this many tokens, the commonest
    min_length: 2  # drop shorter sequences
    min_users: 2  # keep out ids that fewer users have in training
  split:
    method: auto  # last-event, user or time; auto is last-event for logs, and user for text
    validation: 0.1  # the shares held out by the user and time splits
    test: 0.1
    seed: 0

subsample:
  share: 1.0  # of the training sequences, for all later stages
  baselines: [random]  # and head, the longest sequences: real data, at the size of each summary
  window: auto  # first or latest: which events of a long sequence a sample takes; auto tries both
  seed: 0

teachers:
  count: 4  # of each listed model that needs training, or of the default mix
  models: null  # a mix whose shapes follow the data; or a list, built in or your own (docs/models.md):
    # - {name: sasrec, width: 32, layers: 1, heads: 1, dropout: 0.2}
    # - {name: 'my_models:trained', numbering: numbers.json}
  recipe:  # AdamW; students of the full data use it too
    steps: null  # null: 16 passes over up to 100,000 events, fewer over more; 24 for the default mix
    lr: 0.01
    schedule: cosine
    weight_decay: 0.1
    batch_events: 1600
    context: 50  # the most events that a teacher reads
    candidates: null  # tokens scored a step; 0 is all, and null samples a large catalogue
    dropout_scale: 1.0  # the share of each model's own dropout to use
  checks: 8  # validation checks, with a checkpoint at each
  seed: 0

distill:
  # Methods: soft-label and tied-start are the unrefined starts; farzi-labelled and farzi refine them;
  # dc, mm and mtt are rival objectives. An entry may override any setting below, and may also give
  # seeds, precisions, teachers (model names) and teacher_count. The size auto grows while validation
  # rises; with a quality, such as 0.98, it stops at the smallest that keeps that share of the full data's.
  summaries:
    - {method: soft-label, sizes: [2x50, 5x50, 10x50, auto]}
    - {method: farzi-labelled, sizes: [10x50], refinement: {steps: 40, checks: 2}}
  seed: 0
  inputs: generated  # by the teachers; or real, which are users' own events
  student: null  # to choose the size and to refine for, as {name: 'my_models:make'}; null is built in
  student_steps: null  # refine for a student that takes only this many steps
  rank: null  # of the factors, which sets the bytes: a number or auto; null is 32, or chosen with the size
  top: null  # keep only so many likeliest tokens a position, in place of the factors; 64 with hf:NAME
  temperature: 1.0
  precision: float32  # or float16, at half the bytes; or int8, at under a third
  start: teachers  # or random, as in the paper
  recipe:  # how students train on a summary; null follows the summary (docs/method.md)
    steps: null
    lr: null
    schedule: null
    weight_decay: null
    batch_events: null
    context: null  # sequences are cut into equal rows of at most this length; the tied form has pairs if null
    candidates: null
    dropout_scale: null
  refinement:
    steps: null  # outer steps; null goes on while validation rises
    lr: null
    window: 10  # inner steps differentiated in each outer step, unless it starts from fresh weights
    starts_from: null  # fresh, the default with student_steps; students in training; or teachers' checkpoints
    targets: teachers  # of the loss on real data; or events, the real next ones, as in the paper
    real_events: null  # in each batch of real data
    optimizer: adam  # or sgd, with momentum
    inner_lr: null  # null: the rate of the student, or of the teacher
    checkpoints: null  # the most inner steps held in memory; null is up to 100
    checks: null  # validation checks; the best summary is kept

evaluate:
  students:  # each may set width, layers, heads, dropout, numbering and lr_scale,
    # and limit its sizes, methods and ranks. The report leads with the first.
    - {name: gru}  # untied, like most models; or your own 'my_models:make'
    - {name: sasrec}  # tied
  seeds: [0]
  lr_scales: null  # multiples of the rate, tried on all data alike; null searches for your own models
  checks: 8  # validation checks, for choosing where to stop
  mask_seen: auto  # rank without the items already seen; auto is off for text and many repeats
  full_recipe: null  # for the full data; null is the teachers' recipe
  equal_cost: true  # also train on the full data for each summary's steps and batch size
  baseline_lr: 0.005  # for the samples, which also try three times this
  baseline_passes: 32  # over a sample, in at least 100 steps and at most the full data's
  collapse:  # measures of each teacher's and student's layers (docs/rank.md)
    classes: 100  # the commonest next tokens
    events: 10000  # in the sample of training data
    layers: null  # names of modules, or head; null is every linear and recurrent layer, and the head

scaling:
  share: 0.95  # find the size that closes this share of the gap from popularity to the full data
  resamples: 200  # for the intervals

report:
  share: 0.95  # lead with the smallest summary that has this share of full-data validation quality
  titles: null  # a file of item ids and titles, for the look inside the summary

ridge:  # closed-form distillation of labelled vectors, beside the stages above (docs/ridge.md)
  datasets: {}  # NAME: mnist, a folder of MNIST's idx files, or an .npz file; each is one stage
  features:  # linear, leaky-relu, conv, fourier or deep-linear, with their options
    - {kind: linear}
  per_class: [1, 10, 50]
  modes: [real]  # or noise, labels-only
  alpha: auto  # the full-data model's regulariser; auto chooses it on a sixth of the training rows
  distilled_alpha: 0.0  # the one with which to refit on a distilled set
  kip: {steps: 100, lr: 0.01, batch: 2000, ridge: 1.0e-6}  # the baseline; null leaves it out
  seed: 0

runtime:  # changing these reruns nothing
  device: auto  # CUDA if there is one, else the CPU; or cpu, cuda, cuda:N
  workers: null  # jobs at once; null is one a core, or one a GPU
  threads: null  # of each job; null shares the cores out, and is 1 on Ray
  ray: null  # local, or a cluster's HOST:PORT: run the jobs on Ray (docs/cluster.md)
  gpus: 0  # on Ray, the share of a GPU that each job asks for
  stages: null  # for farzi run and the deployments: only these stages and what they need
  experiment: null  # its name in MLflow; null is MLFLOW_EXPERIMENT_NAME, or else farzi
  snapshot_seconds: 20  # between saves of work in progress
