module:
  _target_: toy_model.Line
datamodule:
  _target_: toy_model.Points
  batch_size: 8
metric: val_loss
direction: minimize
max_epochs: 12
search_space:
  module.lr: {type: loguniform, low: 1e-3, high: 0.5}
  module.optimizer: [sgd, adam]
  module.momentum: {type: float, low: 0, high: 0.9, when: {module.optimizer: sgd}}
