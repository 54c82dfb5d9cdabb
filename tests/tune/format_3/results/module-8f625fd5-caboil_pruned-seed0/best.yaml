module:
  _target_: slope.Slope
  lr: 0.07014660533315634
max_epochs: 4
metric: val_loss
direction: minimize
name: module-best
code_dir: ../..
seed: 2613022947
