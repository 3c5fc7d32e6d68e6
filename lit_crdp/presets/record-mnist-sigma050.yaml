# The average certified l2 radius on MNIST at sigma 0.5: attacks on the vote, and the consistency loss.
data:
  class_path: MNIST
  init_args: {root: data, batch_size: 256}
model:
  class_path: CRDP
  init_args:
    noise: {kind: gaussian, scale: 0.5}
    adversarial_ratio: 1.0
    attack: {norm: l2, radius: 1.2, steps: 2, step_size: 0.78, random_start: false, draws: 4, loss: vote}
    radius_ramp_epochs: 5
    draws: 4
    consistency: 1.5
    optimizer: {learning_rate: 1.5e-3, weight_decay: 0.05, warmup: 0.03}
    augmentation: {rotate: 8}
certification:
  samples: 100000
  failure_probability: 0.001
  bound: one_class
  radii: [0.5, 1, 1.5]
  stop_early: false
  images: 2000
  validation_images: 0
selection: {patience: null}
trainer: {max_epochs: 35, check_val_every_n_epoch: 5}
