"""`python -m grokking.dashboard ENTITY`: save a W&B workspace for the runs."""

import argparse
import os
from typing import Any

from grokking import cli
from grokking.errors import UserError


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m grokking.dashboard",
        description="Save a W&B workspace of accuracy, defect, Fourier energy and events, grouped over seeds.",
    )
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default=os.environ.get("WANDB_PROJECT") or "grokking")
    for key, kind in ("op", str.lower), ("lr", float), ("wd", float), ("lam", float):
        parser.add_argument(f"--{key}", type=kind, help=f"show only runs with this {key}")
    options: dict[str, Any] = vars(parser.parse_args(arguments))

    from grokking.multirun.tracking.wandb_client import choose_mode
    from grokking.multirun.tracking.workspace import AXES, build_workspace

    only = {key: options[key] for key in AXES if options[key] is not None}
    workspace = build_workspace(options["entity"], options["project"], only)
    if choose_mode("auto") != "online":
        raise UserError("A workspace is saved on W&B's server. Run `wandb login`, and unset WANDB_MODE.")
    try:
        print(workspace.save().url)
    except Exception as error:
        raise UserError(f"W&B did not save the workspace: {error}") from None
    return 0


if __name__ == "__main__":
    cli.run(main)
