"""`python -m grokking.train [-m] KEY=VALUE …`. Imports wait until they are needed, so that errors come at once."""

import argparse
import string
import textwrap
from pathlib import Path

from grokking import cli
from grokking.tasks import formula


def main(arguments: list[str]) -> int:
    """Train as the command line would, and return its exit status. Bad input raises `UserError`."""
    parser = argparse.ArgumentParser("python -m grokking.train", add_help=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        print(_help(options.config_dir))
        return 0

    from grokking.multirun.execution import startup
    from grokking.multirun.plugins import compose

    request = compose.compose(options.overrides, options.config_dir, options.multirun)
    if options.cfg:
        from omegaconf import OmegaConf

        print("---\n".join(OmegaConf.to_yaml(config.model_dump()) for config in request.configs), end="")
        return 0
    if request.launcher.get("workers", 0) != 0:
        startup.warm_up()

    from grokking.multirun.planning.jobs import complete
    from grokking.storage import source_code

    source_code.refresh()
    complete(request.configs[0])  # Most mistakes show here, before the slowest imports.

    from grokking.multirun.execution import launcher, tuning

    return tuning.tune_and_score(request) if request.configs[0].score_seeds else launcher.launch(request).status


def _help(config_dir: Path | None) -> str:
    from grokking.multirun.plugins.user_configs import ALL_GROUPS, BUILT_IN, choices

    lines = [f"  {group:<22} {', '.join(choices(group, *filter(None, [config_dir])))}" for group in ALL_GROUPS]
    groups = "\n".join(textwrap.fill(line, 110, subsequent_indent=" " * 25) for line in lines)
    operations = textwrap.fill(", ".join(formula.NAMES), 85).replace("\n", "\n" + " " * 25)
    template = string.Template((BUILT_IN / "help.txt").read_text(encoding="utf-8"))
    return template.substitute(groups=groups, operations=operations).rstrip()


if __name__ == "__main__":
    cli.run(main)
