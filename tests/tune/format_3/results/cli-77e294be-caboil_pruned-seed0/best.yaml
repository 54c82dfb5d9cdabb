lightning_cli: configs/fit.yaml
script: cli_main.py
metric: val_loss
direction: minimize
name: cli-best
code_dir: ../..
overrides:
- --model.lr=0.07014660533315634
seed: 2613022947
