"""`python -m grokking.train [-m] KEY=VALUE …`. Imports wait until they are needed, so that errors come at once."""

import sys
from collections.abc import Callable

from grokking import cli


def main(arguments: list[str] | None = None) -> int:
    """Train as the command line would, and return its exit status. Bad input gives 2, and a line on stderr."""
    return cli.status(run, sys.argv[1:] if arguments is None else arguments)


def run(arguments: list[str]) -> int:
    """As `main`, but bad input raises `UserError`."""
    from grokking.multirun.plugins import command

    return command.run(application, arguments)


def application() -> Callable[[], object]:
    """Made for each command, because the decorator changes Hydra's global state, which may be the caller's."""
    import hydra
    from omegaconf import DictConfig

    from grokking.multirun.plugins.launcher import train_job

    @hydra.main(config_path="pkg://grokking.conf", config_name="config", version_base="1.3")
    def train(cfg: DictConfig) -> float:
        return train_job(cfg)

    return train


if __name__ == "__main__":
    sys.exit(main())
