"""`python -m grokking.reproduce`: run both studies, then write the report."""

import argparse
import signal
import threading

from grokking import cli, report, train
from grokking.errors import UserError, nearest

GRIDS = {
    "reduced": [f"reduced_{name}" for name in ("fast", "fourier", "tuned_adamw", "interventions", "controls", "lr")],
    "full": [
        *("time", "geo42", "ctrl", "proj", "kick", "variants", "geo", "controls", "pca", "phase", "lr"),
        *("stage1", "stage2", "stage3", "tuned_adamw", "stage4", "slow", "slow_pca"),
    ],
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m grokking.reproduce",
        description="Run both studies and write the report. If it is stopped, the same command goes on.",
    )
    parser.add_argument("--scale", choices=GRIDS, default="reduced", help="reduced takes about an hour on two cores")
    parser.add_argument("--grid", action="append", help="run only this experiment of the scale; may be repeated")
    parser.add_argument("--minutes", type=float, help="stop training after this long, and report what there is")
    parser.add_argument("--out", default="runs", help="where run folders and the report go")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="passed to every experiment")
    options = parser.parse_intermixed_args(arguments)
    grids = options.grid or GRIDS[options.scale]
    for name in set(grids) - set(GRIDS[options.scale]):
        raise UserError(f"The {options.scale} scale has no grid {name}. {nearest(name, GRIDS[options.scale])}")
    if options.minutes is not None and not 0 < options.minutes < 10**6:
        raise UserError(f"--minutes {options.minutes:g} must be positive, and under a million.")

    # The time limit presses Ctrl-C, on which a sweep saves its checkpoints.
    limit = threading.Timer(60 * (options.minutes or 0), signal.raise_signal, [signal.SIGINT])
    status = 0
    try:
        if options.minutes:
            limit.start()
        for name in grids:
            print(f"experiment={name}", flush=True)
            status = max(status, train.run([f"experiment={name}", f"out={options.out}", *options.overrides]))
            if status > 1:
                break
    except KeyboardInterrupt:
        status = 130
    finally:
        limit.cancel()
    return max(status, report.main([options.out, *options.overrides]))


if __name__ == "__main__":
    cli.run(main)
