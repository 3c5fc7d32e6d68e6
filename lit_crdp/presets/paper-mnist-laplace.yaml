# The CRDP paper's certified network under Laplace noise (Figure 6). Noise this heavy may make it collapse.
seed_everything: 0
data:
  class_path: MNIST
  init_args: {root: data, batch_size: 64}
model:
  class_path: CRDP
  init_args:
    network: CoherentCNN
    adversarial_ratio: 0.3
    attack: {norm: linf, radius: 0.3, steps: 40, step_size: 2/255, random_start: false, draws: 1}
    optimizer: {learning_rate: 1e-3, schedule: constant, warmup: 0}
    noise:
      kind: laplace
      privacy_epsilon: 0.5
      calibration_radius: 1.0
      placement: first_layer
      clamp: false
certification: {samples: 10000, failure_probability: 0.05, radii: [0.1, 0.5], stop_early: false}
selection: {monitor: last, patience: null}
trainer: {max_epochs: 10, precision: 32-true}
