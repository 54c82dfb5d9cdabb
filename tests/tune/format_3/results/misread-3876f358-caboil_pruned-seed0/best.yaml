command:
- python
- descend.py
- --lr
- '0.07014660533315634'
- --show-training
metric: loss
direction: minimize
name: misread-best
code_dir: ../..
seed: 465539299
