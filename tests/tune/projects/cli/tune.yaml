lightning_cli: fit.yaml
metric: val/loss
direction: minimize
search_space:
  optimizer.init_args.lr: {type: loguniform, low: 1e-2, high: 0.5}
  model.init_args.width: [8, 16]
