hydra_config: configs/train.yaml
script: hydra_main.py
metric: val_loss
direction: minimize
search_space:
  model.lr: {type: loguniform, low: 1e-3, high: 0.5}
