command: python descend.py --lr 0.01 --out {folder}
metric: val_loss
direction: minimize
search_space:
  lr: {type: loguniform, low: 1e-3, high: 0.5}
