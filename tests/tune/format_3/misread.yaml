command: python descend.py --lr 0.01 --show-training
metric: loss
direction: minimize
search_space:
  lr: {type: loguniform, low: 1e-3, high: 0.5}
