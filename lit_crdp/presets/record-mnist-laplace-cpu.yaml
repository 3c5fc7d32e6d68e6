# Laplace noise with epsilon 0.5 and L 1 on pixels, for a CPU: a cheap network buys many draws.
data:
  class_path: MNIST
  init_args: {root: data, batch_size: 48}
model:
  class_path: CRDP
  init_args:
    network: MLP
    network_args: {width: 512}
    noise: {kind: laplace, privacy_epsilon: 0.5, calibration_radius: 1.0, clamp: true}
    adversarial_ratio: 0.0
    draws: 32
    loss: vote_margin
    optimizer: {learning_rate: 2e-3, warmup: 0.03}
certification: {samples: 10000, failure_probability: 0.05, radii: [0.5], images: 2000, validation_images: 0}
trainer: {max_epochs: 14, check_val_every_n_epoch: 2, accelerator: cpu}
