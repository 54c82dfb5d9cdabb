import os
import sys
from pathlib import Path

import hydra
from hydra.utils import instantiate
from lightning.pytorch import seed_everything

os.environ["PROJECT_ROOT"] = str(Path(__file__).resolve().parents[1])
sys.path.insert(0, os.environ["PROJECT_ROOT"])


@hydra.main(version_base="1.3", config_path="../configs", config_name="train.yaml")
def main(cfg):
    if cfg.get("seed"):
        seed_everything(cfg.seed, workers=True)
    data, model = instantiate(cfg.data), instantiate(cfg.model)
    callbacks = [instantiate(callback) for callback in cfg.callbacks.values()]
    loggers = [instantiate(logger) for logger in cfg.logger.values()]
    trainer = instantiate(cfg.trainer, callbacks=callbacks, logger=loggers)
    trainer.fit(model, datamodule=data, ckpt_path=cfg.ckpt_path)


if __name__ == "__main__":
    main()
