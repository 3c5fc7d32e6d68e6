# Robust accuracy on MNIST at linf 0.3, by TRADES at a slightly larger radius.
data:
  class_path: MNIST
  init_args: {root: data, batch_size: 256}
model:
  class_path: Adversarial
  init_args:
    adversarial_ratio: 1.0
    attack: {norm: linf, radius: 0.33, steps: 20, step_size: 0.033}
    radius_ramp_epochs: 8
    trades: 3.0
    optimizer: {learning_rate: 1e-3, weight_decay: 0.05, warmup: 0.03}
    augmentation: {shift: 1, rotate: 8}
selection: {patience: null}
trainer: {max_epochs: 30, check_val_every_n_epoch: 5}
