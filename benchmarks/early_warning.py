"""Redraw the tables of docs/early-warning.md from the records that are kept beside it.

    python benchmarks/early_warning.py [OUT ...]

The runs in each OUT are added to those records first. Unless they have fold=fit, they are scored.
"""

import argparse
import re
from pathlib import Path

import pandas as pd

import grokking
from grokking.multirun.report import scoreboard
from grokking.multirun.report.pages import markdown
from grokking.multirun.scoreboard.corpus import Corpus
from grokking.multirun.scoreboard.signals import SHIPPED
from grokking.storage import early_warning

PAGE = Path(__file__).parent.parent / "docs" / "early-warning.md"
KEPT = PAGE.with_suffix("")
SIGNALS = ["margin", "defect", "defect_proxy", "squared_norm", "representation_entropy", "class_separation"]
COLUMNS = ["run", "step", "train_acc", "test_acc", "test_loss", *SIGNALS]
GEOMETRY, DIAGRAM = "geometry, Encoder 128", "fourier, Transformer 32"


def read() -> Corpus:
    runs, records = (pd.read_csv(KEPT / name) for name in ("runs.csv", "records.csv.gz"))
    return Corpus(runs, records, pd.read_csv(KEPT / "columns.csv", index_col="column"))


def keep(outs: list[Path]) -> None:
    """Of two copies of a run the longer stays, with the fold of the first."""
    parts = [read()] if KEPT.exists() else []
    parts += [Corpus.of(grokking.load(out)) for out in outs]
    runs = pd.concat([part.runs.assign(part=i) for i, part in enumerate(parts)], ignore_index=True)
    runs["fold"] = runs.groupby("run").fold.transform("first")
    records = pd.concat([part.records.assign(part=i) for i, part in enumerate(parts)])
    watched = runs.merge(records[records.step == 0].dropna(subset="margin")[["run", "part"]])
    runs = watched.sort_values(["run", "steps"], kind="stable").drop_duplicates("run", keep="last")
    records = runs[["run", "part"]].merge(records).reindex(columns=COLUMNS)
    columns = pd.concat([part.columns.replace("not stated", None) for part in parts]).groupby("column").last()
    KEPT.mkdir(exist_ok=True)
    runs.drop(columns="part").to_csv(KEPT / "runs.csv", index=False)
    records.to_csv(
        KEPT / "records.csv.gz", index=False, float_format="%.6g", compression={"method": "gzip", "mtime": 0}
    )
    columns.reindex(COLUMNS[2:]).to_csv(KEPT / "columns.csv", float_format="%.3g")


def with_forecasts(corpus: Corpus) -> Corpus:
    """Made again from the margins, so that the page scores today's rule."""
    forecasts = []
    for _, records in corpus.records.groupby("run", sort=False):
        history = []
        for record in records[["step", "train_acc", "test_acc", "margin"]].to_dict("records"):
            history.append(record)
            record["t95_forecast"] = early_warning.forecast(history)
        forecasts += [record["t95_forecast"] for record in history]
    columns = corpus.columns.copy()
    columns.loc["t95_forecast"] = columns.loc["margin"]
    return Corpus(corpus.runs, corpus.records.assign(t95_forecast=forecasts).drop(columns="train_acc"), columns)


def giving_up(corpus: Corpus) -> pd.DataFrame:
    """What `give_up` would have done to the scored runs."""
    alarms = corpus.records.dropna(subset="t95_forecast").groupby("run").step.min()
    scored, lines = corpus.runs[corpus.runs.fold != "fit"], []
    for name, runs in ("the phase diagram", scored[scored.family == DIAGRAM]), ("all scored runs", scored):
        for parts in (8, 4, 2) if len(runs) else ():
            at = runs.budget // parts
            ended = ~(runs.run.map(alarms) <= at) & (runs.steps > at)
            lines.append(
                {
                    "runs": f"{name} ({len(runs)})",
                    "give_up": f"1/{parts} of the budget",
                    "steps saved": f"{(runs.steps - at)[ended].sum() / runs.steps.sum():.0%}",
                    "lost, of those that reach t95": f"{runs.t95[ended].count()}/{runs.t95.count()}",
                }
            )
    return pd.DataFrame(lines)


def goals(geometry: pd.DataFrame, everywhere: pd.DataFrame, given_up: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for name, table, warned, error in ("geometry set-up", geometry, 95, 10), ("all set-ups", everywhere, 90, 17):
        ours = table.set_index("signal").loc[SHIPPED]
        reached = f"{ours.warned}, with false alarms in {ours['false alarms']}"
        lines.append((f"Warned by ¾ of the way, {name}", f"{warned}% at 5% false alarms", reached))
        lines.append((f"Error of the first and the last forecast, {name}", f"{error}%", ours["error: first, last"]))
    for _, at, saved, lost in given_up[given_up.give_up.str.startswith("1/4")].head(1).itertuples(index=False):
        lines.append((f"Steps saved on a phase diagram, at {at}", "50%, losing under 2%", f"{saved}, losing {lost}"))
    return pd.DataFrame(lines, columns=["on the scored runs", "goal", "reached"])


def tables(corpus: Corpus) -> dict[str, pd.DataFrame]:
    board = scoreboard.scored(corpus := with_forecasts(corpus))
    geometry = scoreboard.table(corpus, board, GEOMETRY).drop(columns=["cost", "held-out labels", "alarm once"])
    found = {"all": scoreboard.table(corpus, board), "geometry": geometry, "giving up": giving_up(corpus)}
    runs = corpus.runs.assign(fold=corpus.runs.fold.fillna("score")).groupby(["fold", "family"], as_index=False)
    made_of = runs.agg(runs=("run", "size"), grok=("t95", "count"), tasks=("task", lambda ops: ", ".join(ops.unique())))
    return found | {
        "families": scoreboard.by_family(board),
        "corpus": made_of,
        "goals": goals(geometry, found["all"], found["giving up"]),
    }


def redrawn(page: str) -> str:
    """Each table follows a comment with its name."""
    drawn = tables(read())
    return re.sub(r"<!-- (.+) -->\n(\|.*\n)*", lambda at: f"<!-- {at[1]} -->\n{markdown(drawn[at[1]])}\n", page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outs", nargs="*", type=Path, metavar="OUT")
    if outs := parser.parse_args().outs:
        keep(outs)
    PAGE.write_text(redrawn(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    print(f"Page: {PAGE}")
