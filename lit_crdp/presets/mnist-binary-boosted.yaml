# mnist-binary, with each member trained in turn, for ten epochs, against the mixture that it joins.
# It reads the bundled digits, or with --data.root the whole of MNIST.
seed_everything: 0
data:
  class_path: MNIST
  init_args: {classes: [3, 5], batch_size: 128, validation_share: 0.15}
model:
  class_path: Ensemble
  init_args:
    network: MLP
    network_args: {width: 32}
    adversarial_ratios: [1, 1, 1]
    vote: sample
    boosting: true
    attack: {norm: l2, radius: 1.5, steps: 10}
    radius_ramp_epochs: 2
    optimizer: {learning_rate: 3e-3}
trainer: {max_epochs: 30}
