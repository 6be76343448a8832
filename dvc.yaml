# The only definition of the pipeline. The Prefect flows read it too.
# Raw events and teachers have `push: false`, so `dvc push` leaves them on this machine.
stages:
  fingerprint:
    desc: Check params.yaml, and note the code that each stage runs and the input files
    cmd: python -m farzi.tasks fingerprint
    always_changed: true
    outs:
      - data/fingerprints:
          cache: false

  ingest:
    desc: Read, filter and split the source
    cmd: python -m farzi.tasks ingest
    deps: [data/fingerprints/ingest]
    params: [ingest]
    outs:
      - data/ingested: {push: false}

  subsample:
    desc: Cut the training data, if that is asked for
    cmd: python -m farzi.tasks subsample
    deps: [data/fingerprints/subsample, data/ingested]
    params: [subsample]
    outs:
      - data/cut: {push: false}

  teachers:
    desc: Train the teachers, and keep their checkpoints
    cmd: python -m farzi.tasks teachers
    deps: [data/fingerprints/teachers, data/ingested, data/cut]
    params: [teachers]
    outs:
      - data/teachers: {push: false}

  distill:
    desc: Start and refine the summaries
    cmd: python -m farzi.tasks distill
    deps: [data/fingerprints/distill, data/ingested, data/cut, data/teachers]
    params: [distill]
    outs: [data/summaries]

  evaluate:
    desc: Train fresh students on the summaries, the baselines and the full data
    cmd: python -m farzi.tasks evaluate
    deps:
      - data/fingerprints/evaluate
      - data/ingested
      - data/cut
      - data/teachers
      - data/summaries
    params: [evaluate]
    outs: [data/evaluation]

  scaling:
    desc: Fit the scaling laws
    cmd: python -m farzi.tasks scaling
    deps: [data/fingerprints/scaling, data/evaluation]
    params: [scaling]
    outs: [data/scaling.json]

  report:
    desc: Write the results table, the metrics, the plots and the HTML report
    cmd: python -m farzi.tasks report
    deps: [data/fingerprints/report, data/summaries, data/evaluation, data/scaling.json]
    params: [report]
    outs: [reports/report.html, reports/results.csv, reports/gains.csv, reports/layers.csv, reports/plots]
    metrics: [reports/metrics.json]

  ridge:
    foreach: ${ridge.datasets}
    do:
      desc: Distil labelled vectors for ridge regression, in closed form and by KIP
      cmd: python -m farzi.tasks ridge ${key}
      deps: [data/fingerprints/ridge]
      params: [ridge]
      outs:
        - data/ridge/${key}
        - reports/ridge/${key}/report.html
        - reports/ridge/${key}/results.csv
        - reports/ridge/${key}/plots
      metrics:
        - reports/ridge/${key}/metrics.json

plots:
  - reports/plots/quality.png
  - reports/plots/bytes.png
  - reports/plots/curves.csv:
      title: Validation quality during refinement
      template: scatter
      x: outer_step
      y: value
