from lightning.pytorch.cli import LightningCLI
from regression import Sums


class Cli(LightningCLI):
    @staticmethod
    def subcommands():  # The others' parsers would double the time of each start.
        return {"fit": LightningCLI.subcommands()["fit"]}

    def add_arguments_to_parser(self, parser):
        parser.link_arguments("data.features", "model.init_args.features")


if __name__ == "__main__":
    Cli(datamodule_class=Sums, parser_kwargs={"parser_mode": "omegaconf"})
