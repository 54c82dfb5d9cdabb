module: {_target_: stand_in.StandIn}
trainer: {accelerator: cpu}
metric: val_loss
direction: minimize
max_epochs: 8
search_space:
  module.lr: {type: loguniform, low: 1e-3, high: 1}
