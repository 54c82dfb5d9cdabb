command:
- python
- descend.py
- --lr
- '0.07014660533315634'
- --out
- '{folder}'
metric: val_loss
direction: minimize
name: command-best
code_dir: ../..
seed: 465539299
