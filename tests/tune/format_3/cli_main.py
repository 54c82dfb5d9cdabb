from lightning.pytorch.cli import LightningCLI
from slope import Slope

if __name__ == "__main__":
    LightningCLI(Slope)
