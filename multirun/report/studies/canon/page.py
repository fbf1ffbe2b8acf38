"""The canon's page, in Markdown, with its figures."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from grokking.multirun.report.figure import Figure, render
from grokking.multirun.report.files import fill
from grokking.multirun.report.pages import markdown
from grokking.multirun.report.studies.campaign import SEEDS, grids
from grokking.multirun.report.studies.canon import across, data
from grokking.multirun.report.studies.canon.claims import CLAIMS
from grokking.multirun.report.studies.canon.classics import CANON, CORE_HOURS, TUNING_HOURS, Classic
from grokking.multirun.report.studies.canon.figures import FIGURES
from grokking.multirun.report.studies.study import MissingRunsError, Study
from grokking.multirun.report.studies.verdicts import NOT_RUN
from grokking.storage.folder import write_atomically
from grokking.storage.results import Results


class _Section(NamedTuple):
    name: str
    classic: Classic
    verdicts: pd.DataFrame
    figures: list[Figure]


class Page:
    def __init__(self, out: Path, overrides: list[str]) -> None:
        """Only the campaign's seeds count, so that the runs which chose a setting are in no verdict."""
        self.study = study = Study(Results.read(out), out, overrides, SEEDS)
        self.figures = [figure for build in FIGURES if not (figure := build(study)).missing]
        self.verdicts = CLAIMS.table(study).assign(experiment=[claim.grids[0] for claim in CLAIMS])

    def text(self) -> str:
        sections = [self._section(name, classic) for name, classic in CANON.items()]
        signals = across.signals(self.study, [name for name, classic in CANON.items() if name == classic.setup])
        return fill(
            "studies/canon/page.md",
            study=self.study,
            results=_counted(self.verdicts),
            overview=pd.DataFrame(map(self._line, sections)),
            sections=sections,
            signals=signals,
            accelerators=across.accelerators(self.study, list(TUNING_HOURS)),
            rules=across,
            hours={grid: CORE_HOURS[grid] for grid in grids("canon")},
            table=markdown,
        )

    def write(self, docs: Path) -> Path:
        (docs / "canon").mkdir(parents=True, exist_ok=True)
        for figure in self.figures:
            write_atomically(docs / "canon" / f"{figure.name}.png", render(figure.plots, {})[0])
        write_atomically(page := docs / "canon.md", self.text())
        return page

    def _section(self, name: str, classic: Classic) -> _Section:
        verdicts = self.verdicts[self.verdicts.experiment.isin(classic.hours)]
        ours, control = verdicts.ours.where(verdicts.result != NOT_RUN, ""), verdicts.control
        control = control.where(verdicts.interpretation == "", control + " (" + verdicts.interpretation + ")")
        shown = verdicts.assign(ours=ours, control=control)[
            ["claim", "result", "published", "ours", "seeds", "control", "rule"]
        ]
        shown = shown if control.ne("").any() else shown.drop(columns="control")
        return _Section(name, classic, shown, [figure for figure in self.figures if figure.name in classic.hours])

    def _line(self, section: _Section) -> dict[str, str]:
        try:
            if section.name != section.classic.setup:
                raise MissingRunsError
            time = _duration(data.runs(self.study, section.name).seconds.median())
        except MissingRunsError:
            time = f"about {_duration(section.classic.seconds)}"
        return {
            "name": section.name,
            "shows": section.classic.shows,
            "time": time,
            "results": _counted(section.verdicts),
        }


def _counted(verdicts: pd.DataFrame) -> str:
    return "; ".join(f"{result}: {count}" for result, count in Counter(verdicts.result).most_common())


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
