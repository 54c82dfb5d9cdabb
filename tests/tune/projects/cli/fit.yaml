model:
  class_path: regression.Net
  init_args:
    token: ${oc.env:DATA_LICENCE}
data:
  features: 5
optimizer:
  class_path: torch.optim.SGD
  init_args:
    lr: 0.01
lr_scheduler:
  class_path: torch.optim.lr_scheduler.ExponentialLR
  init_args:
    gamma: 0.7
trainer:
  accelerator: cpu
  max_epochs: 4
  gradient_clip_val: 0.5
  logger:
    class_path: lightning.pytorch.loggers.CSVLogger
    init_args:
      save_dir: logs
  callbacks:
    - class_path: lightning.pytorch.callbacks.LearningRateMonitor
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        dirpath: checkpoints
        monitor: val/loss
