seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 1
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: false
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: false
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: CRDP
  init_args:
    noise:
      kind: gaussian
      scale: 0.5
      privacy_epsilon: null
      calibration_radius: null
      privacy_delta: 0.05
      calibration: classic
      calibration_norm: null
      placement: input
      clamp: null
    network: MLP
    network_args:
      width: 0
    weights: null
    adversarial_ratio: 0.3
    attack:
      norm: l2
      radius: 0.5
      steps: 2
      step_size: null
      random_start: true
      restarts: 1
      draws: 2
      loss: vote
      box:
      - 0.0
      - 1.0
    ratio_ramp_epochs: 0.0
    radius_ramp_epochs: 2.0
    trades: 0.0
    draws: 1
    loss: expected
    consistency: 0.0
    entropy: 0.0
    optimizer:
      kind: adamw
      learning_rate: 0.01
      weight_decay: 0.0
      schedule: cosine
      warmup: 0.1
      weight_averaging: null
    augmentation:
      shift: 0
      flip: false
      rotate: 0.0
data:
  class_path: MNIST
  init_args:
    root: null
    batch_size: 64
    validation_share: 0.1
    classes:
    - 0
    - 1
    positive_classes: null
    train_images: null
certification:
  samples: 100
  failure_probability: 0.05
  radii:
  - 0.25
  stop_early: false
  norm: l2
  bound: null
  vote_threshold: 0.5
  positive_class: null
  scores: hard
  precision: auto
  batch_size: null
  images: 10
  validation_images: 0
  validation_samples: 100
selection:
  monitor: val_loss
  patience: 20
wandb:
  project: lit-crdp
  entity: null
  mode: disabled
  upload_checkpoint: false
  timeout: 8.0
