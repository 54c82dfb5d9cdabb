model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${paths.output_dir}/checkpoints
  monitor: val/loss
progress_bar:
  _target_: lightning.pytorch.callbacks.TQDMProgressBar
