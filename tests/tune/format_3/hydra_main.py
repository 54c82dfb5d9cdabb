import hydra
from hydra.utils import instantiate


@hydra.main(version_base="1.3", config_path="configs", config_name="train")
def main(cfg):
    instantiate(cfg.trainer).fit(instantiate(cfg.model))


if __name__ == "__main__":
    main()
