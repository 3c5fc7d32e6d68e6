# Certified accuracy on MNIST at l2 radius 1, within half an hour on two cores.
data:
  class_path: MNIST
  init_args: {root: data, batch_size: 64}
model:
  class_path: CRDP
  init_args:
    noise: {kind: gaussian, scale: 0.5}
    adversarial_ratio: 0.0
    draws: 2
    consistency: 4.0
    entropy: 0.5
    optimizer: {learning_rate: 1.5e-3, warmup: 0.05}
certification: {samples: 10000, failure_probability: 0.001, bound: one_class, radii: [0.5, 1.0], images: 1000}
trainer: {max_epochs: 5, accelerator: cpu}
