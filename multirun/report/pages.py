"""The report's verdicts and leaderboards as Markdown pages, for a repository's docs."""

import re
from pathlib import Path

import pandas as pd

from grokking.multirun.report import settings
from grokking.multirun.report.build import Report, Section, fill, write_csv
from grokking.multirun.report.figure import Figure
from grokking.storage.events import EVENTS
from grokking.storage.folder import write_atomically

_MAIN: tuple[str, ...] = (
    "geometry-table-1",
    "geometry-nulls",
    "geometry-6",
    "geometry-7",
    "geometry-forms",
    "geometry-11",
)
_MAIN += (
    "geometry-15",
    "geometry-16",
    "fourier-table-1",
    "fourier-1",
    "fourier-3",
    "fourier-table-3",
    "fourier-table-4",
)


def _escape(text: object) -> str:
    return re.sub(r"([\\|<>*`&]|\](?=\())", r"\\\1", " ".join(str(text).split()))


def _markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * len(table.columns), *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(_escape, line))} |" for line in lines)


def write_pages(report: Report, docs: Path) -> list[Path]:
    """Each page goes with a folder of its images and of the runs behind it. Call it after `report.write`."""
    studies = [section for section in report.sections if section.verdicts is not None]
    boards = next(section.figures for section in report.sections if section.title == "Leaderboards")
    main = [figure for figure in report.figures if figure.name in _MAIN]
    contents = {"replication": main if report.verdicts().runs.any() else [], "leaderboard": [] if main else boards}
    return [_write(report, docs, name, figures, studies) for name, figures in contents.items() if figures]


def _write(report: Report, docs: Path, name: str, figures: list[Figure], studies: list[Section]) -> Path:
    folder, runs = docs / name, report.results.runs
    folder.mkdir(parents=True, exist_ok=True)
    for figure in figures:
        if figure.plots:
            write_atomically(folder / f"{figure.name}.png", report.images[figure.name])
    varying = [
        column for column in settings.setting_columns(runs) if runs[column].astype(str).nunique(dropna=False) > 1
    ]
    write_csv(
        folder / "runs.csv",
        runs[["run", "setting", "seed", "status", "stale", "untreated", "steps", *EVENTS, "seconds", *varying]],
    )
    values = {
        "runs": runs,
        "figures": figures,
        "studies": studies,
        "overrides": report.overrides,
        "notes": report.notes,
    }
    write_atomically(page := docs / f"{name}.md", fill("page.md", name=name, table=_markdown, escape=_escape, **values))
    return page
