command: python plain_script.py --epochs 30 --seed {seed}
metric: val_loss
direction: minimize
search_space:
  lr: {type: loguniform, low: 1e-3, high: 1}
  width: {type: int, low: 4, high: 128, log: true}
