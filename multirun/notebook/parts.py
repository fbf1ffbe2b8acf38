"""From a class, a function or an instance to the node of a config that builds it."""

import copy
import functools
import inspect
import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from grokking.callbacks import Intervention, Probe
from grokking.callbacks.part import Part
from grokking.callbacks.runtime.choices import describe
from grokking.config import Node, built_in, targets
from grokking.errors import UserError
from grokking.multirun.notebook.fingerprint import fingerprint, import_path
from grokking.piece import STEP_HOOKS, Hooks
from grokking.rows import Rows
from grokking.storage import cells

_HOOKS = ("initial", *STEP_HOOKS, "between")


class Copied:
    """Builds a copy of an instance, so that no run changes the user's or another run's."""

    original: ClassVar[list[object]]

    def __new__(cls) -> Any:
        return copy.deepcopy(cls.original[0])


class FunctionProbe(Probe):
    function: Callable[[Rows], Any]

    def measure(self, rows: Rows) -> dict[str, Tensor]:
        found = self.function(rows)
        return dict(found) if isinstance(found, Mapping) else {self.name: found}


class Parts:
    """Those of one sweep."""

    def __init__(self) -> None:
        self.defined: dict[str, tuple[str, object]] = {}  # Each target's digest, and what it was wrapped in.

    def node(self, group: str, given: Any) -> Node:
        if isinstance(given, Part):
            return self.node(group, type(given)) | self.value(_options(given))
        is_partial = isinstance(given, functools.partial) and not given.args
        if group in ("probe", "intervention", "curriculum") and not inspect.isclass(
            given.func if is_partial else given
        ):
            return {"_target_": self._define(given, _as_part(group, given))}
        if is_partial:
            return self.node(group, given.func) | self.value(given.keywords)
        if isinstance(given, nn.Module) or not callable(given):
            return self._copied(given)
        return {"_target_": import_path(given) or self._define(given, given)}

    def value(self, given: Any) -> Any:
        """An option. What a config cannot hold becomes a node that gives it."""
        if isinstance(given, np.generic | PurePath):
            return given.item() if isinstance(given, np.generic) else str(given)
        if isinstance(given, list | tuple):
            return [self.value(item) for item in given]
        if isinstance(given, dict):
            return {key: self.value(item) for key, item in given.items()}
        return given if isinstance(given, int | float | str | None) else self._copied(given)

    def _copied(self, given: object) -> Node:
        return {"_target_": self._define(given, _subclass(Copied, given, original=[given]))}

    def _define(self, given: object, built: object) -> str:
        try:
            name, digest = _unique_name(given), fingerprint(given)
            target = cells.define(name, built, digest)
        except (pickle.PicklingError, TypeError) as error:
            raise UserError(f"{name_of(given)} refers to something that cannot go to a worker: {error}.") from None
        this = digest, built is not given and getattr(built, "__base__", None)
        if self.defined.setdefault(target, this) != this:
            raise UserError(f"Two different things in this sweep are called {name}. Rename one.")
        return target


def trusted_targets(trust: object) -> list[str]:
    """Of names, of the objects themselves, or of a list of either. An object is then what its target builds."""
    if isinstance(trust, str):
        return [trust]
    if isinstance(trust, list | tuple):
        return [target for each in trust for target in trusted_targets(each)]
    found = targets.named_in(Parts().node("model", trust))
    targets.forget()
    return found


def name_of(given: Any) -> str:
    given = given.func if isinstance(given, functools.partial) else given
    return re.sub(r"\W", "", getattr(given, "__name__", type(given).__name__), flags=re.ASCII) or "part"


def member_name(group: str, given: object, node: Node) -> str:
    """Its name among the probes or the interventions. A built-in one keeps the name that it has in `conf/`."""
    files = sorted((built_in.CONF / group).glob("*.yaml"))
    known = (path.stem for path in files if node["_target_"] in path.read_text(encoding="utf-8").split())
    return next(known, name_of(given).lower())


def _unique_name(given: Any) -> str:
    """The name is in a run's identity and the code is not, so that an edit makes the run stale.

    Instances and closures of one definition are told apart by their state, and lambdas by their code.
    """
    defined = getattr(given, "__qualname__", "<")
    if "<" not in defined and not inspect.ismethod(given):
        return name_of(given)
    return f"{name_of(given)}_{fingerprint(given, with_code=defined.endswith('<lambda>'))[:6]}"


def _subclass(base: type, given: object, **members: object) -> type:
    return type(name_of(given), (base,), {"__module__": "__main__", **members})


def _as_part(group: str, function: Any) -> type:
    """A function is a probe's `measure`, or the hook that its name ends in, or else that whose arguments it has."""
    if not callable(function):
        raise UserError(f"{group}= takes names, classes, functions and instances of its own kind, not {function!r}.")
    if group == "probe":
        return _subclass(FunctionProbe, function, function=staticmethod(function))
    arguments = [name for name, each in inspect.signature(function).parameters.items() if each.default is each.empty]
    hooks = {hook: list(inspect.signature(getattr(Hooks, hook)).parameters)[1:] for hook in _HOOKS}
    named = [hook for hook in hooks if f"_{name_of(function)}".endswith(f"_{hook}") and hooks[hook] == arguments]
    if not (found := named or [hook for hook in hooks if hooks[hook] == arguments and hook != "penalty"]):
        known = ", ".join(f"{hook}({', '.join(names)})" for hook, names in hooks.items())
        raise UserError(f"The intervention {name_of(function)} must have the arguments of a hook: {known}.")

    def hook(self: Intervention, *given: object) -> object:
        return function(*given)

    return _subclass(Intervention, function, **{found[0]: hook})


def _options(part: Part) -> Node:
    """Each run has its own instance, which is built as this one was."""
    arguments, options = part.made_with
    if describe(type(part)(*arguments, **options)) != describe(part):
        raise UserError(f"This {name_of(part)} has changed since it was made. Give its constructor all its options.")
    _, *named = inspect.signature(type(part).__init__).bind_partial(part, *arguments).arguments.items()
    return dict(named) | options
