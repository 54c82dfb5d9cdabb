"""The projects that train with Lightning: a named module, LightningCLI and Hydra."""
