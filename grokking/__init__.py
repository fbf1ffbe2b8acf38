"""Study grokking with fused Hydra sweeps, Lightning callbacks and W&B."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grokking.multirun.notebook.bisection import Critical
    from grokking.storage.results import Results

__version__ = "0.2.0"

_here = Path(__file__).parent
if not (_here / "conf").is_dir():  # In a checkout, conf/, callbacks/ and multirun/ lie beside this package.
    __path__.append(str(_here.parent))


def load(out: str | PathLike[str] = "runs") -> "Results":
    """Read every run under `out`: `.runs` has a row per run and `.metrics` a row per record."""
    from grokking.storage.results import Results  # pandas is too slow to import for `--help`.

    return Results.read(Path(out))


def sweep(**keys: Any) -> "Results":
    """Train as `python -m grokking.train -m` would with these keys, and return the results of these runs alone.

    A list or a range is an axis. A model, task, loss, probe or intervention may be a class, a function or an instance.
    """
    from grokking.multirun.notebook import sweeps
    from grokking.train import application

    return sweeps.sweep(application, keys)


def critical(key: str, low: float, high: float, **keys: Any) -> "Critical":
    """The value of `key` at which half of the seeds reach an event within the budget, by bisection.

    It takes `rounds` (4), `log` (False), `event` ("t95") and `seed` (range(8)). Other keys are as for `sweep`.
    """
    from grokking.multirun.notebook import bisection

    return bisection.critical(sweep, key, low, high, keys)
