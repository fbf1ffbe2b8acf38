"""Keeps the run folders up to date while a population trains."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from grokking.callbacks.observer import Observer
from grokking.callbacks.probe import Probe
from grokking.config import built_in
from grokking.config.schema import ATTACHED
from grokking.storage import events, source_code
from grokking.storage.folder import Folder, Summary
from grokking.training import checkpoint, modules
from grokking.training.population import Population
from grokking.training.trainee import Trainee


@dataclass
class Entry:
    """A run and its folder. `facts` are the parts of the summary that training does not change."""

    run: Trainee
    folder: Folder
    facts: Summary
    seconds: float = 0.0
    columns: list[str] | None = None

    def __post_init__(self) -> None:
        self._probed_before = (self.folder.summary() or {}).get("probes", {}) if self.run.history else {}

    def write_summary(self, status: str) -> None:
        run = self.run
        progress = {"status": status, "steps": run.step, **run.events, "seconds": round(self.seconds, 3)}
        progress |= {"stopped": True} if run.stopped else {}
        config = run.config.replace(steps=run.step) if run.config.setup == ATTACHED else run.config
        context = {"versions": source_code.versions(), "config": config.model_dump()}
        probes = self._probed_before | {name: probed.summary() for name, probed in run.probed.items()}
        self.folder.write_summary(progress | context | {"probes": probes} | self.facts)


class Recorder(Observer):
    """Appends records, checkpoints, and retires the runs that have ended. It comes after every probe."""

    def __init__(self, entries: Sequence[Entry], probes: Sequence[Probe], checkpoint_seconds: float) -> None:
        self.entries, self.probes = {id(entry.run): entry for entry in entries}, probes
        self.checkpoint_seconds = checkpoint_seconds
        self.saved_step = entries[0].run.step
        self.saved_at = time.monotonic()
        # A core's own clock leaves out the time that a shared machine gave to others.
        self.clock = time.thread_time if entries[0].facts["device"] == "cpu" else time.monotonic
        self.counted_at = self.clock()

    def observe(self, population: Population) -> None:
        now = self.clock()
        for run in population.live:
            self.entries[id(run)].seconds += (now - self.counted_at) / len(population.live)
        self.counted_at = now
        for run in population.each(population.opened):
            entry = self.entries[id(run)]
            entry.columns = entry.folder.write_metrics(run.history, entry.columns)
            run.remember(run.history)
            for probe in self.probes:
                probe.record(run, entry.folder)
        ended = [run for run in population.live if run.finished]
        ours = all(built_in.is_built_in(type(probe).__module__) for probe in self.probes)
        population.write_files(ended, lambda run: self._finish(self.entries[id(run)]), thread_safe=ours)
        for run in ended:
            population.live.remove(run)
        if time.monotonic() - self.saved_at >= self.checkpoint_seconds:
            self.save(population)

    def save(self, population: Population) -> None:
        def save_one(run: Trainee) -> None:
            entry = self.entries[id(run)]
            checkpoint.save(run, entry.folder)
            entry.write_summary("interrupted")

        population.write_files(population.live, save_one)
        self.saved_step, self.saved_at = population.step, time.monotonic()

    def _finish(self, entry: Entry) -> None:
        """The summary goes last: until it says so, the run is not finished."""
        run, folder = entry.run, entry.folder
        folder.write("weights", run.network.layout.named(run.params) | modules.constants(run.network.model))
        for probe in self.probes:
            probe.finish(run, folder)
        checkpoint.save(run, folder)
        given_up = events.is_given_up(run.step, run.budgets, run.events)
        entry.write_summary(events.status(run.events, run.diverged, run.history, given_up))
