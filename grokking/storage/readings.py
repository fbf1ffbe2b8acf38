"""Run folders as a reader must see them: within a budget, each run once, and stale runs apart from fresh ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from grokking.config import Config
from grokking.errors import DamagedError
from grokking.storage import events, provenance
from grokking.storage.events import Budget
from grokking.storage.folder import FINISHED, Folder, Summary, from_csv, to_csv
from grokking.storage.identity import setting_name


@dataclass
class Reading:
    name: str
    folder: Folder
    summary: Summary
    config: Config
    metrics: str
    setting: str
    stale: bool = False

    @classmethod
    def of(cls, name: str, folder: Folder, budgets: Sequence[Budget] | None = None) -> "Reading":
        if (summary := folder.summary()) is None:
            raise DamagedError(f"{folder.path / 'summary.json'} is missing.")
        try:
            metrics = folder.whole_metrics(summary)
        except DamagedError:
            if not (records := folder.checkpointed_records()):
                raise
            metrics = to_csv(records)
        config = Config(**summary["config"])
        reading = cls(name, folder, summary, config, metrics, setting_name(config))
        if budgets:
            reading._cut_to(budgets)
        return reading

    def _cut_to(self, budgets: Sequence[Budget]) -> None:
        config = self.config = self.config.replace(**max(budgets)._asdict())
        if self.summary["steps"] <= (end := events.last_step(budgets, self.summary)):
            if self.summary["steps"] == end and self.summary["status"] in ("stalled", "gave_up"):
                given_up = events.is_given_up(end, budgets, self.summary)
                self.summary = self.summary | {"status": events.status(self.summary, False, given_up=given_up)}
            return
        header, *lines = self.metrics.splitlines(keepends=True)
        within = [line for line in lines if int(line.partition(",")[0]) <= end]
        self.metrics = "".join([header, *within])
        found = events.of(records := from_csv(self.metrics), config)
        # It diverged at some step after its last sound record, so nothing vouches for a budget that ends there.
        in_doubt = len(lines) - len(within) == 1 and not any(record["step"] == end for record in records)
        diverged = in_doubt and self.summary["status"] == "diverged"
        status = events.status(found, diverged, records, events.is_given_up(end, budgets, found))
        seconds = (self.summary.get("seconds") or 0) * end / self.summary["steps"]
        self.summary = self.summary | found | {"steps": end, "seconds": seconds, "status": status}


def distinct(readings: list[Reading]) -> list[Reading]:
    """Without the copies of a run. Where a setting's runs were made by different code, each kind is its own setting."""
    settings = defaultdict(list)
    for reading in readings:
        settings[reading.setting].append(reading)
    kept: set[str] = set()
    for setting, runs in settings.items():
        for number, version in enumerate(_versions(setting, runs)):
            best = {run.config.seed: run for run in sorted(version, key=_worth)}
            kept |= {run.name for run in best.values()}
            for run in version if number else []:
                run.stale, run.setting = True, f"{setting}-stale{number}"
    return [reading for reading in readings if reading.name in kept]


def _versions(setting: str, runs: list[Reading]) -> list[list[Reading]]:
    """The fresh runs, then the others by what made them. Runs that are known to be wrong are never fresh."""
    flawed = [run for run in runs if run.summary.get("flaw")]
    # Those with a witness come first, since a run without one agrees with any.
    sound = sorted((run for run in runs if not run.summary.get("flaw")), key=_recency, reverse=True)
    versions: list[list[Reading]] = []
    for run in sound:
        alike = next((v for v in versions if not provenance.differ(run.summary, v[0].summary)), None)
        if alike is None:
            versions.append(alike := [])
        alike.append(run)
    outs = sorted(
        {run.folder.path.parent for run in sound}, key=lambda out: (len(out.parts), out)
    )  # Copies lie deeper.
    if len(versions) > 1 and (latest := next(filter(None, (provenance.current(out, setting) for out in outs)), None)):
        versions.sort(key=lambda version: provenance.differ(version[0].summary, latest))
    return [*(versions or [[]]), flawed]


def _recency(run: Reading) -> tuple[bool, str]:
    return bool(run.summary.get("witness")), run.summary.get("begun", "")


def _worth(run: Reading) -> tuple[int, bool, int]:
    """Of copies, the longest is kept, and of equals the one nearest to the top."""
    return run.summary["steps"], run.summary["status"] in FINISHED, -len(run.folder.path.parts)
