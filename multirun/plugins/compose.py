"""From a command line to the config of every job, with all the checks that need no torch."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import hydra
from hydra.core.override_parser.types import IntervalSweep
from hydra.core.plugins import Plugins

from grokking.config.values import MAX_JOBS
from grokking.errors import UserError
from grokking.multirun.planning.request import Request
from grokking.multirun.plugins import keys
from grokking.multirun.plugins.composer import Base, Composed, Composer
from grokking.multirun.plugins.overrides import Axes, expand, read
from grokking.multirun.plugins.session import Session


def compose(arguments: list[str], config_dir: Path | None = None, multirun: bool = True) -> Request:
    """What `grokking.train` would be asked for by these overrides."""
    with (session := Session(config_dir=config_dir)).open():
        return survey(session, arguments, multirun).request


@dataclass
class Survey:
    """A command, before Hydra runs it. Under a sweeper that chooses as it goes, its jobs are only examples."""

    lines: list[str]  # As Hydra spells them.
    selections: set[str]  # The overrides that Hydra applies for us.
    master: Base  # What Hydra composes from those that are not swept.
    jobs: list[Composed]
    request: Request
    alone: bool  # It is one job, which needs no sweeper.
    folder: Path  # At or above Hydra's own.


def survey(session: Session, arguments: list[str], multirun: bool) -> Survey:
    with hydra.initialize_config_module("grokking.conf", "train", version_base="1.3"):
        composer = Composer(session, arguments)
        speller = composer.speller
        lines = list({speller.axis(line): line for line in map(speller.spell, arguments)}.values())
        swept = [read(line) for line in lines if read(line).is_sweep_override()]
        for override in swept:
            if override.is_hydra_override():
                raise UserError(f"{override.key_or_group} cannot be swept: it is the same for all jobs of a command.")
        master = composer.base(line for line in lines if not read(line).is_sweep_override())
        multirun |= str(master.settings["mode"]).endswith("MULTIRUN") or not master.gridded
        experiment = master.choices.get("experiment") or any(o.key_or_group == "experiment" for o in swept)
        if swept and not (multirun or experiment):
            raise UserError(f"{swept[0].key_or_group} has several values. To sweep over them, add -m.")
        points = grid(composer, lines) if master.gridded else _examples(composer, master, lines)
        alone = not multirun and len(points) == 1 and master.fused and not master.grid and not swept
        composer.resolver.alone = alone = alone and not master.settings["sweeper"].get("params")
        jobs = [composer.job(point, number) for number, (_, point) in enumerate(points)]
        if optional := _optional(jobs):
            session.optional = optional
            jobs = [composer.job(point, number) for number, (_, point) in enumerate(points)]
        request = composer.request(jobs, [name for name, _ in points])
        alone, first = alone and not jobs[0].config.score_seeds, jobs[0]
        folder = Path(first.config.out).expanduser()
        if master.has_own(kind := "run" if alone else "sweep"):
            asked = first.tree | {"folder": f"${{hydra:{kind}.dir}}"}
            folder = Path(str(composer.resolver.resolve(asked, master.composed.hydra, first.lines, 0)["folder"]))
        selections = set(filter(composer.for_hydra, [*lines, *jobs[0].lines]))
    for job in jobs:
        for part in ("launcher", "sweeper"):
            if not Plugins.is_in_toplevel_plugins_module(name := job.base.settings[part]["_target_"]):
                raise UserError(f"hydra/{part} must be a plugin of Hydra's, which {name} is not.")
            if name != master.settings[part]["_target_"]:
                raise UserError(f"hydra/{part} is the same for all jobs of a command. Choose it on the command line.")
        if job.config.widen and not job.config.score_seeds:
            raise UserError("widen has no effect without score_seeds, which asks for tuning.")
        if not master.gridded and (job.base.grid or job.config.score_seeds):
            raise UserError(f"{'grid' if job.base.grid else 'score_seeds'} needs hydra/sweeper=grid, the default.")
    return Survey(lines, selections, master, jobs, request, alone, folder)


def _optional(jobs: list[Composed]) -> set[str]:
    """Such as `model.heads` in a sweep over models."""
    options = {key for job in jobs for key in job.used if "." in key}
    return {key for key in options if len({keys.target(job.tree, key) for job in jobs} - {None}) > 1}


def grid(composer: Composer, lines: Sequence[str]) -> list[tuple[str, tuple[str, ...]]]:
    """The name of each job's block, and its overrides. An axis on the command line replaces that of every block."""
    speller = composer.speller
    given = speller.axes(list(lines))
    fixed = [values[0] for key, values in given.items() if len(values) == 1]
    blocks: list[tuple[str, Axes]] = []
    for experiment in [[line] for line in given.get("experiment", [])] or [[]]:
        base = composer.base(fixed if experiment and experiment[0] in fixed else [*fixed, *experiment])
        shared = _params(composer, base) | given | ({"experiment": experiment} if experiment else {})
        for block in base.grid or [{}]:
            name = f"block {len(blocks) + 1}"
            if isinstance(block, dict):
                name, block = block.get("name", name), {key: block[key] for key in block if key != "name"}
            blocks.append((str(name[0] if isinstance(name, list) else name), speller.block(block) | shared))
    if sum(math.prod(map(len, axes.values())) for _, axes in blocks) > MAX_JOBS:
        raise UserError(f"The sweep has more than {MAX_JOBS:,} jobs, which is the limit.")
    return [(name, point) for name, axes in blocks for point in itertools.product(*axes.values())]


def _params(composer: Composer, base: Base) -> Axes:
    return composer.speller.block(base.settings["sweeper"].get("params") or {})


def _examples(composer: Composer, master: Base, lines: list[str]) -> list[tuple[str, tuple[str, ...]]]:
    """The first value of every axis, and then each axis's others in turn."""
    speller = composer.speller
    params = [speller.spell(f"{key}={text}") for key, text in (master.settings["sweeper"].get("params") or {}).items()]
    axes = {speller.axis(line): _some_values(line) for line in (*params, *lines)}
    first = {key: values[0] for key, values in axes.items()}
    points = [first, *(first | {key: line} for key, values in axes.items() for line in values[1:])]
    return [("", tuple(point.values())) for point in points]


def _some_values(line: str) -> list[str]:
    override = read(line)
    if isinstance(interval := override.value(), IntervalSweep):
        start, end = cast(float, interval.start), cast(float, interval.end)
        margin = (end - start) * 1e-9 if isinstance(start, float) else 0  # The ends themselves are never drawn.
        return [f"{override.get_key_element()}={value}" for value in (start + margin, end - margin)]
    values = expand(line)
    return values if len(values) <= 100 else [*values[:99], values[-1]]
