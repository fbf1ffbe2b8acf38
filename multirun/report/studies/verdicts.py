"""A verdict on a published claim, computed from the runs by a stated rule."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pandas as pd

from grokking.multirun.report.outcomes import Bounds
from grokking.multirun.report.studies.study import MissingRunsError, Study


def at_most(left: Bounds | float, right: Bounds | float) -> bool | None:
    """None if the runs ended too soon to tell, here and in the functions below."""
    a, b = (side if isinstance(side, Bounds) else Bounds(side, side) for side in (left, right))
    return True if a.high <= b.low else False if a.low > b.high else None


def below(left: Bounds | float, right: Bounds | float) -> bool | None:
    return opposite(at_most(right, left))


def between(low: float, value: Bounds, high: float) -> bool | None:
    return every([at_most(low, value), at_most(value, high)])


def opposite(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def every(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return False if False in found else None if None in found else True


@dataclass
class Finding:
    """`holds` is None if the runs are too few or too short for the rule to apply."""

    runs: pd.DataFrame
    ours: str
    holds: bool | None
    control: str = ""
    control_too: bool | None = False  # None if the rule needs a control that has not been run, or not for long enough.

    @property
    def verdict(self) -> str:
        if self.holds is None or (self.holds and self.control_too is None):
            return "not run"
        return "fails" if not self.holds else "artefact" if self.control_too else "replicates"


Test = Callable[[Study], Finding]


class Claims(list[Callable[[Study], dict[str, object]]]):
    """A study's claims. A test's docstring is its rule."""

    def add(self, claim: str, published: str, experiment: str) -> Callable[[Test], Test]:
        def register(test: Test) -> Test:
            def judge(study: Study) -> dict[str, object]:
                try:
                    found = test(study)
                except MissingRunsError:
                    found = Finding(pd.DataFrame(columns=["run", "seed"]), "", None)
                return {
                    "claim": claim,
                    "verdict": found.verdict,
                    "published": published,
                    "ours": found.ours or f"Run experiment={experiment}",
                    "runs": found.runs.run.nunique(),
                    "seeds": found.runs.seed.nunique(),
                    "control": found.control or ("not run" if found.control_too is None else ""),
                    "rule": " ".join((test.__doc__ or "").split()),
                }

            self.append(judge)
            return test

        return register

    def table(self, study: Study) -> pd.DataFrame:
        return pd.DataFrame([judge(study) for judge in self])
