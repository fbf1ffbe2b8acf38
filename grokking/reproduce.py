"""`python -m grokking.reproduce`: run both studies or the canon, then write the report."""

import argparse
import signal
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from grokking import cli, report, train
from grokking.errors import UserError, nearest

if TYPE_CHECKING:
    from grokking.multirun.report.studies.study import Study


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    canon = options.scale == "canon"
    out = Path(
        options.out or ("runs-canon" if canon else "runs-replication" if options.archive else "runs")
    ).expanduser()
    packed = options.archive and options.archive.expanduser()
    if options.minutes is not None and not 0 < options.minutes < 10**6:
        raise UserError(f"--minutes {options.minutes:g} must be positive, and under a million.")
    if options.no_training and (options.minutes or options.grid or options.scale == "full"):
        raise UserError("--scale full, --grid and --minutes have no effect with --no-training.")
    if packed and not (packed if options.no_training and not out.exists() else packed.parent).exists():
        raise UserError(f"--archive {packed}: there is no such {'file' if packed.parent.exists() else 'folder'}.")

    from grokking.multirun.report import build, pages
    from grokking.multirun.report.studies import campaign, study
    from grokking.multirun.report.studies.canon.page import Page
    from grokking.storage import archive

    known, departures = campaign.grids(options.scale), study.departures(options.overrides)
    for name in set(options.grid or []) - set(known):
        raise UserError(f"The {options.scale} scale has no grid {name}. {nearest(name, known)}")
    purpose = " ".join([*["--scale canon"] * canon, *sorted(departures)])
    try:
        if packed:
            archive.require_purpose(packed, purpose)
            print(f"{archive.restore(packed, out):,} runs restored from {packed}.", flush=True)
        status = 0 if options.no_training else _train(options, options.grid or known, out, departures)
        if status > 1 and not out.exists():
            return status
        if packed:
            print(f"{archive.add(packed, out, purpose):,} runs added to {packed}.", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            source = out
            if packed and options.docs:  # The docs are to show what anyone can draw from the archive.
                archive.restore(packed, source := Path(scratch))
            if canon:
                print(f"Page: {Page(source, departures).write(options.docs or out)}")
                return status
            if source != out:
                for page in pages.write_pages(build.Report(source, departures), options.docs):
                    print(f"Page: {page}")
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}.") from None
    docs = [f"--docs={options.docs}"] * bool(options.docs and not packed)
    return max(status, report.main([str(out), *departures, *docs]))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m grokking.reproduce",
        description="Run both studies and write the report. If it is stopped, the same command goes on.",
    )
    add = parser.add_argument
    scales = "full adds the papers' whole grids; canon is the classic experiments instead"
    add("--scale", choices=["reduced", "full", "canon"], default="reduced", help=scales)
    add("--grid", action="append", help="run only this experiment of the scale; may be repeated")
    add("--minutes", type=float, help="stop training after this long, and report what there is")
    add("--out", help="where run folders and the report go: runs, with --archive runs-replication, or runs-canon")
    add("--archive", type=Path, metavar="FILE", help="take this zip file's runs as done, and add finished ones to it")
    add("--no-training", action="store_true", help="only draw the tables and figures")
    add("--docs", type=Path, metavar="DIR", help="also write the verdicts as Markdown")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="passed to every experiment")
    return parser


def _train(options: argparse.Namespace, grids: list[str], out: Path, departures: list[str]) -> int:
    from grokking.multirun.report.studies import campaign
    from grokking.multirun.report.studies.study import Study
    from grokking.storage.results import Results

    def judge(seeds: Sequence[int]) -> "Study":
        return Study(Results.read(out), out, departures, seeds)

    own_seeds = any(override.startswith("seed=") for override in options.overrides)
    planned = (
        [campaign.Batch(grid, ()) for grid in grids] if own_seeds else campaign.batches(options.scale, grids, judge)
    )
    # The time limit presses Ctrl-C, on which a sweep saves its checkpoints.
    limit, status = threading.Timer(60 * (options.minutes or 0), signal.raise_signal, [signal.SIGINT]), 0
    try:
        if options.minutes:
            limit.start()
        for batch in planned:
            chosen = [f"experiment={batch.grid}", *[batch.override] * bool(batch.seeds)]
            print(*chosen, flush=True)
            if (status := max(status, train.run([*chosen, f"out={out}", *options.overrides]))) > 1:
                break
    except KeyboardInterrupt:
        status = 130
    finally:
        limit.cancel()
    return status


if __name__ == "__main__":
    cli.run(main)
