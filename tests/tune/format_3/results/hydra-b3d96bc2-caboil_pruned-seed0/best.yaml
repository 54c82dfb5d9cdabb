hydra_config: configs/train.yaml
script: hydra_main.py
metric: val_loss
direction: minimize
name: hydra-best
code_dir: ../..
overrides:
- model.lr=0.07014660533315634
seed: 2613022947
