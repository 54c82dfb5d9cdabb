metric: val_loss
direction: minimize
command:
- WANDB_SWEEP_PARAM_PATH=results/sweep-85fb1bb4-caboil_pruned-seed0/wandb-config.yaml
- python
- descend.py
- --lr=0.07014660533315634
name: sweep-best
code_dir: ../..
seed: 465539299
