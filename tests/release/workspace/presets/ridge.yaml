# Closed-form distillation of MNIST for ridge regression, with KIP and real samples as baselines.
ridge:
  datasets: {mnist: mnist}
  features: [{kind: linear}, {kind: leaky-relu}, {kind: fourier}]
  modes: [real, noise]
runtime: {stages: [ridge]}
