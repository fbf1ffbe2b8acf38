"""Gather all that the report shows, and write its files."""

import base64
import shlex
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import pandas as pd

from grokking.errors import UserError
from grokking.multirun.report import overview
from grokking.multirun.report.figure import Figure, render
from grokking.multirun.report.leaderboard import leaderboards
from grokking.multirun.report.scoreboard import scoreboards
from grokking.multirun.report.studies.papers import STUDIES
from grokking.multirun.report.studies.study import Study
from grokking.multirun.report.sweep_figures import sweep_figures
from grokking.multirun.scoreboard.corpus import Corpus
from grokking.storage.folder import as_text, write_atomically
from grokking.storage.results import Results


@dataclass
class Section:
    title: str
    credit: str
    figures: list[Figure]
    verdicts: pd.DataFrame | None = None


class Report:
    def __init__(self, out: Path, overrides: list[str]) -> None:
        self.out, self.overrides, self.results = out, overrides, Results.read(out)
        if self.results.runs.empty:
            raise UserError(f"There are no runs in {out}.")
        study, runs = Study(self.results, out, overrides), self.results.runs
        self.overview, self.notes = overview.lines(self.results), study.notes()
        self.caption = overview.caption(self.overview)
        self.sections = [Section("Leaderboards", "", list(leaderboards(study)))]
        self.sections.append(Section("Early warnings", "", list(scoreboards(Corpus.of(self.results)))))
        for title, (credit, claims, figures) in STUDIES.items():
            self.sections.append(Section(title, credit, [build(study) for build in figures], claims.table(study)))
        self.sections.insert(0, Section("Your sweep", "", list(sweep_figures(study))))
        if any(section.verdicts is not None and (section.verdicts.runs > 0).sum() > 10 for section in self.sections):
            self.sections.append(self.sections.pop(0))  # In a replication, the verdicts come first.
            self.sections[-1].title = "Every setting"
        self.scales = {column: list(runs[column].dropna().unique()) for column in ("lr", "wd", "lam")}
        self.images: dict[str, bytes] = {}

    @property
    def figures(self) -> list[Figure]:
        return [figure for section in self.sections for figure in section.figures if not figure.missing]

    def write(self) -> Path:
        """`report.html`, and beside it `report/` with each figure as PDF and its numbers as CSV."""
        folder = self.out / "report"
        folder.mkdir(exist_ok=True)
        for figure in self.figures:
            write_csv(folder / f"{figure.name}.csv", figure.numbers())
            if figure.plots:
                self.images[figure.name], pdf = render(figure.plots, self.scales)
                write_atomically(folder / f"{figure.name}.pdf", pdf)
        write_csv(folder / "runs.csv", self.results.runs)
        write_csv(folder / "verdicts.csv", self.verdicts())
        images = {name: base64.b64encode(png).decode() for name, png in self.images.items()}
        page = self.out / "report.html"
        write_atomically(page, fill("report.html", report=self, images=images, out=shlex.quote(str(self.out))))
        return page

    def verdicts(self) -> pd.DataFrame:
        return pd.concat([s.verdicts.assign(study=s.title) for s in self.sections if s.verdicts is not None])


def write_csv(path: Path, table: pd.DataFrame) -> None:
    text = {column: table[column].map(as_text) for column in table.select_dtypes(exclude=["number", "bool"])}
    write_atomically(path, table.assign(**text).rename(columns=as_text).to_csv(index=False, lineterminator="\n"))


def fill(template: str, **values: object) -> str:
    source = files("grokking.multirun.report").joinpath(f"{template}.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=template.endswith(".html"), trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source).render(**values) + "\n"
