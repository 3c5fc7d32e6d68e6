# The CRDP paper's headline setting: Laplace noise with epsilon 0.5 and L 1 on pixels, so b = 2.
data:
  class_path: MNIST
  init_args: {root: data, batch_size: 128}
model:
  class_path: CRDP
  init_args:
    noise: {kind: laplace, privacy_epsilon: 0.5, calibration_radius: 1.0, clamp: true}
    adversarial_ratio: 0.0
    draws: 32
    loss: vote_margin
    optimizer: {learning_rate: 1e-3, warmup: 0.05}
certification: {samples: 10000, failure_probability: 0.05, radii: [0.5], validation_images: 0}
selection: {patience: null}
trainer: {max_epochs: 15, check_val_every_n_epoch: 5}
