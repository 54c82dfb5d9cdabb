module:
  _target_: slope.Slope
max_epochs: 4
metric: val_loss
direction: minimize
search_space:
  module.lr: {type: loguniform, low: 1e-3, high: 0.5}
