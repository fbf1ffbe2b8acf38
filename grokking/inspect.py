"""`python -m grokking.inspect op=…`: does the training split have a group's structure?"""

import argparse
import re
import zlib
from pathlib import Path

from grokking import cli
from grokking.errors import UserError


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m grokking.inspect",
        description="Search a task's training examples for characters, as intervention=discover does.",
        epilog="example: python -m grokking.inspect op=add,x3_xy p=59 train_frac=0.3",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for grokking.train")
    parser.add_argument("-cd", "--config-dir", type=Path, help="also look here for configs")
    options = parser.parse_intermixed_args(arguments)

    from grokking.multirun.plugins.compose import compose

    configs = compose(["intervention=discover", *options.overrides], options.config_dir).configs
    if any("discover" not in config.intervention for config in configs):
        raise UserError("intervention has no effect here: the search is that of intervention=discover.")

    import torch

    from grokking.measures.structure import discover_structures
    from grokking.tasks.build import build_task, with_data

    torch.set_num_threads(1)  # As in training, so that both find the same.
    for config, table in map(with_data, configs):
        task, keep = build_task(config, table), config.intervention["discover"]["characters"]
        for name, structure in zip(task.operations, discover_structures(task, keep, config.seed), strict=True):
            title = f"op={name} p={task.p} train_frac={config.train_frac:g} seed={config.seed}"
            print(f"{title}: {structure.describe()}", flush=True)

            from grokking.multirun.report.characters_figure import draw

            stem = re.sub(r"[^\w.+-]+", "_", title)[:100]
            path = Path(config.out).expanduser() / "figures" / f"characters-{stem}-{zlib.crc32(title.encode()):08x}.png"
            try:
                draw(structure, title, path)
            except OSError as error:
                raise UserError(f"{path} cannot be written: {error.strerror}.") from None
            print(f"  Figure: {path}")
    return 0


if __name__ == "__main__":
    cli.run(main)
