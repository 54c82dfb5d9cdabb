"""A training script that knows nothing of tuning. To tune it:

caboil-tune task=examples/plain_script.yaml
"""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

inputs = np.random.default_rng(0).uniform(-2, 2, (20_000, 2))
targets = np.sin(2 * inputs[:, :1]) * np.cos(inputs[:, 1:])
x, y, val_x, val_y = inputs[:16_000], targets[:16_000], inputs[16_000:], targets[16_000:]

rng = np.random.default_rng(args.seed)
first, bias = rng.normal(size=(2, args.width)), rng.normal(size=args.width)
second = np.zeros((args.width, 1))

for epoch in range(1, args.epochs + 1):
    for batch in rng.permutation(len(x)).reshape(-1, 16):
        hidden = np.tanh(x[batch] @ first + bias)
        error = (hidden @ second - y[batch]) / len(batch)
        back = error @ second.T * (1 - hidden**2)
        second -= args.lr * hidden.T @ error
        first -= args.lr * x[batch].T @ back
        bias -= args.lr * back.sum(axis=0)
    val_loss = np.mean((np.tanh(val_x @ first + bias) @ second - val_y) ** 2)
    print(f"epoch {epoch}  val_loss: {val_loss:.6f}")
