"""`python -m grokking.analyse FOLDER NAME …`: analyse stored runs, without training."""

import argparse
import sys
from pathlib import Path

from grokking import cli
from grokking.errors import UserError


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m grokking.analyse",
        description="Analyse finished runs. The tables go into each run's `analysis` folder.",
        epilog="example: python -m grokking.analyse runs pca commutators commutators.samples=5",
    )
    parser.add_argument("folder", type=Path, help="a run's folder, or a folder of runs")
    parser.add_argument("analyses", nargs="+", help="an analysis such as pca, probe=NAME, and any NAME.OPTION=VALUE")
    parser.add_argument("-cd", "--config-dir", type=Path, help="also look here for configs and Python modules")
    parser.add_argument("--trust", metavar="TARGET", help="the runs' model._target_, if it is not built in")
    options = parser.parse_intermixed_args(arguments)

    from grokking.multirun.plugins.compose import compose
    from grokking.storage.folder import find_folders

    names = ",".join(word for word in options.analyses if "=" not in word)
    settings = [word for word in options.analyses if "=" in word]
    settings = [w if w.startswith(("probe", "analysis.")) else f"analysis.{w}" for w in settings]
    settings += ["probe=[]"] * (not any(word.startswith("probe=") for word in settings))
    (config,) = compose([f"analysis=[{names}]", *settings], options.config_dir, multirun=False).configs
    if not (folders := find_folders(options.folder)):
        raise UserError(f"There are no runs in {options.folder}.")

    from grokking.analysis import StoredRun
    from grokking.analysis.tables import analyse
    from grokking.backend.process import training_process
    from grokking.multirun.execution.work import describe
    from grokking.multirun.planning.jobs import complete
    from grokking.storage.source_code import source_digest

    config, analysed, failed = complete(config), 0, 0
    replay = {"_target_": "grokking.callbacks.probes.replay.Replay", "_recursive_": False}
    analyses = config.analysis | {
        f"probe_{name}": replay | {"name": name, "probe": node, "source": source_digest(node["_target_"])}
        for name, node in config.probe.items()
    }
    for folder in folders:
        notes: list[str] = []
        try:
            with training_process(notes.append), folder.lock().acquire(timeout=0.05):
                skipped = analyse(StoredRun(folder, options.trust), analyses)
            notes += skipped
            if len(skipped) < len(analyses):
                print(folder.path / "analysis")
                analysed += 1
        except TimeoutError:
            notes.append(f"{folder.path.name} is still training.")
        except (UserError, OSError) as error:
            notes.append(f"Failed: {describe(error)}")
            failed += 1
        for note in notes:
            print(note, file=sys.stderr)
    return int(bool(failed) or not analysed)


if __name__ == "__main__":
    cli.run(main)
