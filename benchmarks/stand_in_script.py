"""A command for benchmarks of the application. It sleeps through its steps, and notes its times."""

import sys
import time

STEPS = 5


def loss(lr: float, step: int) -> float:
    return (lr - 0.1) ** 2 + 1 / step


if __name__ == "__main__":
    began, seconds, lr = time.time(), float(sys.argv[1]), float(sys.argv[2])
    for step in range(1, STEPS + 1):
        time.sleep(seconds / STEPS)
        print("val_loss:", loss(lr, step))
    with open("times.txt", "a") as times:
        times.write(f"{began} {time.time()}\n")
