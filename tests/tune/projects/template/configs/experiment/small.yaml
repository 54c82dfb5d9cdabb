# @package _global_
trainer:
  max_epochs: 4
  gradient_clip_val: 0.5
