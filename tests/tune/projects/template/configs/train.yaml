# @package _global_
defaults:
  - _self_
  - data: sums
  - model: sgd
  - callbacks: default
  - logger: csv
  - trainer: default
  - paths: default
  - hydra: default
  - experiment: null
  - optional local: default

task_name: train
ckpt_path: null
seed: null
