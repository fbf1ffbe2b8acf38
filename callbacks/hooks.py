"""Refuse a probe, an intervention or an optimiser that would silently do nothing."""

import difflib
import functools
import inspect
from collections.abc import Sequence

import lightning as L

from grokking.callbacks.intervention import Intervention
from grokking.callbacks.methods import methods_of, names_in
from grokking.callbacks.probe import Probe, RowProbe
from grokking.config import Config, targets
from grokking.errors import UserError
from grokking.piece import STEP_HOOKS, Hooks, Optimizer
from grokking.training.schedules import Jump, Schedule

# For each base class, the hooks of which a subclass must have one, and then its other hooks.
_HOOKS: dict[type, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Intervention: (("initial", *STEP_HOOKS, "between"), ("check", "prepare", "report", "needs", "due")),
    Probe: (("measure", "measure_row", "watch", "record", "finish", "observe"), ("check", "hindsight", "reopen")),
    Schedule: (("share",), ()),
    Optimizer: (("update",), ("check", "prepare")),
}
_BASES = {
    "probe": Probe,
    "intervention": Intervention,
    "curriculum": Intervention,
    "optimizer": Optimizer,
    "schedule": Schedule,
}


def check_classes(config: Config) -> None:
    for group, path, node in config.nodes():
        if group in _BASES and not (group == "optimizer" and targets.is_torch_optimizer(node["_target_"])):
            found, base = targets.locate(node["_target_"]), _BASES[group]
            if not (isinstance(found, type) and issubclass(found, base)):
                also = ", or of torch.optim.Optimizer" * (group == "optimizer")
                raise UserError(f"{node['_target_']} must be a subclass of {base.__module__}.{base.__name__}{also}.")
            check_hooks(found, base)  # type: ignore[arg-type]
            if found is Jump and 0 < config.steps <= node["steps"]:
                raise UserError(
                    f"{path} would never act: its steps={node['steps']} is not under the run's {config.steps}."
                )


@functools.cache
def check_hooks(kind: type, base: type) -> None:
    acting, others = _HOOKS[base]
    methods = methods_of(kind, but=(*base.__mro__, RowProbe))
    used = {name for method in methods.values() for name in names_in(method.__code__)}
    known = f"The hooks are {', '.join((*acting, *others))}."
    for name in methods:
        if name.startswith(("on_", "setup", "teardown")) and name not in used and hasattr(L.Callback, name):
            raise UserError(f"{kind.__name__}.{name} is Lightning's hook: select such a class with callbacks=. {known}")
        unused = name not in (*acting, *others, *used) and name[0] != "_" and not hasattr(base, name)
        like_a_hook = {"step", "rows"} & inspect.signature(methods[name]).parameters.keys()
        if unused and (close := difflib.get_close_matches(name, (*acting, *others), 1, 0 if like_a_hook else 0.75)):
            raise UserError(f"{kind.__name__}.{name} is never called. Did you mean {close[0]}? {known}")
    if "measure_row" in methods and not issubclass(kind, RowProbe) and "measure_row" not in used:
        raise UserError(f"{kind.__name__}.measure_row is never called. Subclass RowProbe.")
    if not methods.keys() & set(acting):
        raise UserError(f"{kind.__name__} has no hook that would do anything. {known}")


def check_windows(pieces: Sequence[Hooks], begins: int, steps: int) -> None:
    """Each intervention must be open on one of the run's steps, if it has any."""
    for piece in pieces:
        if piece.defines(*STEP_HOOKS, "between"):
            if begins < steps < next(iter(piece.window.after(begins)), steps + 1):
                first, last, every = piece.window
                window = f"start={first}" + f", end={last}" * (last < steps) + f", every={every}" * (every > 1)
                raise UserError(
                    f"{piece.name} would never act: {window} leaves out all of steps {begins + 1} to {steps}."
                )
        elif begins:
            raise UserError(f"{piece.name} sets the initial weights, and a branch has its parent's.")
        elif piece.window != Hooks.window:
            raise UserError(f"{piece.name} acts once, before training: it takes no start, end or every.")
