"""Pick out the runs that belong to a published experiment."""

import functools
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from grokking.config import Role, built_in, keys_with
from grokking.multirun import statistics
from grokking.multirun.plugins.compose import compose
from grokking.multirun.report import settings
from grokking.multirun.report.outcomes import with_falls
from grokking.storage.folder import FINISHED
from grokking.storage.results import Results, flatten

GROKKING_OPS = ["add", "sub", "mul", "x2_y2"]
OTHER_OPS = ["x2_xy_y2", "x3_xy"]
PAPER_OPS = GROKKING_OPS + OTHER_OPS
ANY = object()
# Runs that differ only in these are one training, measured in different ways.
_MEASURING = ("probe", "eval_every")
_DEFECT_OPTIONS = {"probe.defect.samples": 5, "probe.defect.eta": 1e-3, "probe.defect.batch_size": 512}
_WINDOW = {"start": 0, "every": 1}


class MissingRunsError(LookupError):
    """A figure or a claim needs runs that are not there."""


class Study:
    """`overrides` say how the runs at hand depart from the published set-ups, as in `p=23`.

    `runs` are those that count: finished, and neither stale nor untreated. With `seeds`, only theirs do.
    """

    def __init__(
        self, results: Results, out: Path, overrides: Sequence[str] = (), seeds: Collection[int] | None = None
    ) -> None:
        self.results, self.out, self.overrides = results, out, tuple(overrides)
        finished = with_falls(results)[results.runs.status.isin(FINISHED)].copy()  # In one piece.
        self._finished = finished = finished if seeds is None else finished[finished.seed.isin(seeds)]
        self.runs = finished[~finished.stale & ~finished.untreated]
        self.table = functools.cache(results.table)
        self._timing, self._having = functools.cache(self._time), functools.cache(self._runs_having)
        self._curves = dict(list(results.metrics.groupby("run", sort=False)))

    def select(
        self,
        setup: str = "geometry",
        intervention: str | list[str] = "none",
        curriculum: str | list[str] = "none",
        having: str | None = None,
        untreated: bool = False,
        **conditions: Any,
    ) -> pd.DataFrame:
        """Finished runs in which every key has the set-up's value, or the one(s) given here, or `ANY`.

        A condition names the end of a key: `strength`, `layers`. `having` is a metric or a table that
        the runs must have. Of runs that are one training, the longest is kept. With `untreated`, these
        are the runs that do not count because they ended before their intervention acted.
        """
        among = self._finished[~self._finished.stale & self._finished.untreated] if untreated else self.runs
        names, phases = _listed(intervention), _listed(curriculum)
        matching = [
            setting
            for setting, options in self._settings.items()
            if options["setup"] == setup
            and options["intervention"] in names
            and options["curriculum"] in phases
            and self._matches(options, conditions)
        ]
        runs = among[among.setting.isin(matching)]
        if having and len(runs):
            runs = runs[runs.run.isin(self._having(having))]
        if runs.empty:
            raise MissingRunsError
        longest = runs.steps.sort_values(ascending=False, kind="stable").index
        return runs.drop(index=longest[self._trainings[longest].duplicated()])

    def maybe(self, *arguments: Any, **conditions: Any) -> pd.DataFrame:
        """As `select`, but empty where that would raise."""
        try:
            return self.select(*arguments, **conditions)
        except MissingRunsError:
            return self.runs.iloc[:0]

    def notes(self) -> list[str]:
        """What a reader must know of the runs that do not count."""
        runs, precision = self.results.runs, _published(self.overrides, "geometry", "none", "none")["precision"]
        notes = [
            f"{count} of the runs {'is' if count == 1 else 'are'} {reason}, and so in no verdict, study or diagram."
            for reason in ("stale", "untreated")
            if (count := runs[reason].sum())
        ]
        return notes + [
            f"The studies use {precision} runs only. For the {count} in {other}, give the report precision={other}."
            for other, count in runs.precision[runs.precision != precision].value_counts().items()
        ]

    @functools.cached_property
    def scored(self) -> dict[str, pd.DataFrame]:
        """Each tuned experiment's finished scoring runs, counted or not, with what was tried for their method."""
        found = {}
        for path in sorted(self.out.glob("tuning/*.json")):
            parts = []
            for method, record in json.loads(path.read_bytes()).items():
                best = ", ".join(f"{settings.short(key)}={settings.show(v)}" for key, v in record["best"].items())
                tuning = f"{record['settings']} settings, {len(record['tuned'])} runs"
                edges = ", ".join(map(settings.short, record["edges"]))
                runs = self._finished[self._finished.run.isin(record["scored"])]
                parts.append(runs.assign(method=method, best=best, tuning=tuning, edges=edges))
            if len(runs := pd.concat(parts)):
                found[path.stem] = runs
        return found

    def tuned(self, setup: str, intervention: str = "none", **conditions: Any) -> pd.DataFrame:
        """The scoring runs of the one method whose options were tuned on other seeds. Those are `ANY` here."""
        wanted = self._trainings[self.select(setup, intervention, **conditions).index]
        for runs in self.scored.values():
            if (found := runs[self._trainings[runs.index].isin(wanted).to_numpy()]).method.nunique() == 1:
                return found
        raise MissingRunsError

    def curves(self, runs: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """The runs' records, with these columns of the runs beside them."""
        return _joined(self.results.metrics, runs, columns)

    def rows(self, table: str, runs: pd.DataFrame, *columns: str, **equal: Any) -> pd.DataFrame:
        """The runs' rows of an analysis's table."""
        rows = _joined(self.table(table), runs, columns)
        for column, value in equal.items():
            rows = rows[rows[column].isin(_listed(value))] if len(rows) else rows
        if rows.empty:
            raise MissingRunsError
        return rows

    def timed(self, runs: pd.DataFrame, column: str = "defect") -> pd.DataFrame:
        """The runs with the columns of `statistics.timing`."""
        found = [self._timing(run, floor, column) for run, floor in zip(runs.run, runs.onset_floor, strict=True)]
        extra = pd.DataFrame(found, index=runs.index)
        return pd.concat([runs.drop(columns=extra.columns, errors="ignore"), extra], axis=1)

    def last(self, runs: pd.DataFrame, column: str) -> pd.Series:
        """Each run's last value of a metric."""
        return runs.run.map(self.results.metrics.groupby("run")[column].last())

    def curve(self, run: str, column: str) -> pd.Series:
        """One run's values of a metric, by step."""
        return self._curves[run].set_index("step")[column].dropna()

    def _time(self, run: str, floor: float, column: str) -> dict[str, float]:
        curve = self._curves[run]
        wanted = [c for c in ("step", "train_loss", "train_acc", "test_acc", "weight_norm", column) if c in curve]
        return statistics.timing(curve[wanted].to_dict("records"), floor, column)

    def _runs_having(self, name: str) -> pd.Series:
        metrics = self.results.metrics
        return (metrics.run[metrics[name].notna()] if name in metrics else self.table(name).run).drop_duplicates()

    @functools.cached_property
    def _settings(self) -> dict[str, dict[str, Any]]:
        """Each setting's options. One that is older than an option has its neutral value."""
        first, found = self._finished.drop_duplicates("setting"), {}
        for setting, row in zip(first.setting, first[settings.setting_columns(first)].to_dict("records"), strict=True):
            options = {column: None if pd.isna(value) else value for column, value in row.items()}
            for column, target in row.items():
                neutral = built_in.NEUTRAL.get(built_in.short_id(str(target)), {}) if "._target_" in column else {}
                for name, value in neutral.items():
                    if options.get(key := column.replace("_target_", name)) is None:
                        options[key] = value
            found[setting] = options
        return found

    @functools.cached_property
    def _trainings(self) -> pd.Series:
        """For each run, a name that is the same for those that differ only in how they were measured."""
        names = {
            setting: repr([(k, v) for k, v in sorted(options.items()) if not k.startswith(_MEASURING)])
            for setting, options in self._settings.items()
        }
        return self._finished.setting.map(names).astype(str) + self._finished.seed.astype(str)

    def _matches(self, options: dict[str, Any], conditions: dict[str, Any]) -> bool:
        defaults = _published(self.overrides, options["setup"], options["intervention"], options["curriculum"])
        for column, value in options.items():
            leaf = column.rpartition(".")[2]
            if column == "skip_zero" and value is not None:
                wanted = options["op"] == "mul" and options["setup"] in ("geometry", "slow")
            elif column in _DEFECT_OPTIONS:
                wanted = [None, _DEFECT_OPTIONS[column]]
            elif column.startswith(_MEASURING) or (value is None and column not in defaults):
                continue
            else:
                wanted = conditions.get(leaf, defaults.get(column, _WINDOW.get(leaf)))
            if wanted is not ANY and value not in _listed(wanted):
                return False
        return True


def departures(overrides: Sequence[str]) -> list[str]:
    """Without those that only say where or how the runs were computed."""
    others = {*keys_with(Role.COMMAND), "hydra", "logger", "compile", "fuse", "seed"}
    return [override for override in overrides if re.split("[./=]", override.lstrip("+~"))[0] not in others]


@functools.cache
def _published(overrides: tuple[str, ...], setup: str, intervention: str, curriculum: str) -> dict[str, Any]:
    """The columns of a run of the published set-up, but for those of the overrides that apply to it."""
    chosen = {"setup": setup, "intervention": intervention, "curriculum": curriculum}
    top_level = [o for o in overrides if o.startswith(("model.", "optimizer.", "task.")) or "." not in o.split("=")[0]]
    own = [o for o in overrides if o.startswith((f"intervention.{intervention}.", f"curriculum.{curriculum}."))]
    return flatten(compose([*top_level, *own, *(f"{k}={v}" for k, v in chosen.items())]).configs[0])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _joined(table: pd.DataFrame, runs: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    return table.merge(runs[["run", *(c for c in columns if c not in table)]], on="run")
