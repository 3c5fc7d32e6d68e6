# Certified accuracy on CIFAR-10 at sigma 0.5. For an image folder, add: --data ImageFolder --data.root DIR
data:
  class_path: CIFAR10
  init_args: {root: data, batch_size: 512, validation_share: 0.02}
model:
  class_path: CRDP
  init_args:
    network: SmallResNet
    noise: {kind: gaussian, scale: 0.5}
    adversarial_ratio: 0.0
    draws: 2
    consistency: 10.0
    entropy: 0.5
    optimizer: {kind: sgd, learning_rate: 0.2, weight_decay: 1e-3, warmup: 0.05}
    augmentation: {shift: 4, flip: true}
certification:
  samples: 100000
  failure_probability: 0.001
  bound: one_class
  radii: [0.25, 0.5, 1.0]
  images: 500
  validation_images: 0
selection: {patience: null}
trainer: {max_epochs: 22, check_val_every_n_epoch: 5}
