base: mnist-quick
settings:
  model.network: MLP
  model.network_args: {width: 0}
  model.optimizer.learning_rate: 0.01
  data.classes: [0, 1]
  trainer.max_epochs: 1
  trainer.accelerator: cpu
  certification: {images: 10, samples: 100, validation_images: 0, stop_early: false}
  wandb.mode: disabled
parameters:
  certification.vote_threshold: [0.5, 0.6, 0.7]
objectives:
  - {metric: certified_accuracy, norm: l2, radius: 0.25}
sampler: grid
