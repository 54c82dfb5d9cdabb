lightning_cli: configs/fit.yaml
script: cli_main.py
metric: val_loss
direction: minimize
search_space:
  model.lr: {type: loguniform, low: 1e-3, high: 0.5}
