module:
  _target_: toy_model.Line
  lr: 0.4978582804061062
  optimizer: adam
datamodule:
  _target_: toy_model.Points
  batch_size: 8
metric: val_loss
direction: minimize
max_epochs: 12
name: line-best
code_dir: /srv/project
seed: 1369798745
