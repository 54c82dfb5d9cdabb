import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--out")
parser.add_argument("--show-training", action="store_true")
options = parser.parse_args()

loss = 9.0
for epoch in range(1, 5):
    loss *= (1 - options.lr) ** 2
    if options.show_training:
        print(f"epoch {epoch} train loss: {loss / 2:.6f}")
        print(f"epoch {epoch} val loss: {loss + options.lr:.6f}")
    else:
        print(f"epoch {epoch} val_loss: {loss:.6f}")
if options.out:
    with open(f"{options.out}/model.txt", "w") as model:
        print(loss, file=model)
