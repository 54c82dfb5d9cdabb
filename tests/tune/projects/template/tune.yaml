hydra_config: configs/train.yaml
overrides: [experiment=small]
metric: val/loss
direction: minimize
search_space:
  model: choice(sgd, adam)
  model.optimizer.lr: tag(log, interval(1e-2, 0.5))
