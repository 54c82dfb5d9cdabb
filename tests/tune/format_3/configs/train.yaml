model:
  _target_: slope.Slope
  lr: 0.01
trainer:
  _target_: lightning.pytorch.Trainer
  accelerator: cpu
  max_epochs: 4
