"""`grokking.sweep`: Python's keyword arguments as a command line, with config files for the objects among them."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from omegaconf import OmegaConf

from grokking.config import NAMED_GROUPS, Node
from grokking.errors import UserError
from grokking.multirun.execution.launcher import Sweep
from grokking.multirun.notebook.parts import Parts, member_name
from grokking.multirun.planning.jobs import out_folder
from grokking.multirun.plugins import command
from grokking.multirun.plugins.overrides import written
from grokking.storage import cells, source_code
from grokking.storage.results import Results

_SINGLE = ("model", "task", "optimizer")
_LISTS = ("tokens", "groups", "score_seeds", "grid")  # One value of these is a list, so their axis is a list of lists.
_FLAGS = ("config_dir", "config_path", "config_name")


def sweep(application: command.Application, keys: Mapping[str, Any]) -> Results:
    source_code.refresh()
    ended: list[Sweep] = []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as after:
        after.callback(cells.parcels.clear)
        after.callback(lambda: sys.path.remove(folder) if folder in sys.path else None)
        arguments = _Command(Path(folder)).arguments(keys)
        # A worker would otherwise run the caller's script again, which it has no need of.
        with mock.patch.multiple(sys.modules["__main__"], __file__=None, __spec__=None, create=True):
            status = command.run(application, arguments, ended)
    if status > 1:
        raise KeyboardInterrupt if status == 130 else SystemExit(status)
    return _results(ended)


def _results(ended: list[Sweep]) -> Results:
    if not ended:
        raise UserError("This launcher trains its jobs in other processes. Read their runs with grokking.load(out).")
    jobs = [job for each in ended for job in each.jobs]
    failed = {job: reason for each in ended for job, reason in each.failed.items()}
    if failed and (jobs[0].config.fail_fast or failed.keys() >= set(jobs)):
        raise RuntimeError(next(f"{job.name} failed: {reason}" for job, reason in failed.items()))
    results = ended[0].results
    if len(ended) > 1:
        shown = {job.folder: job.budgets for each in ended for job in each.jobs if job.name in each.results.folders}
        results = Results.read(out_folder(jobs[0].config), shown)
    results.trusted = sorted({target for job in jobs for target in job.foreign_targets()})
    return results


class _Command:
    def __init__(self, folder: Path) -> None:
        self.folder, self.parts, self.files = folder, Parts(), 0

    def arguments(self, keys: Mapping[str, Any]) -> list[str]:
        lines = [line for key, value in keys.items() if key not in _FLAGS for line in self._lines(key, value)]
        flags = {key: keys[key] for key in _FLAGS if keys.get(key)}
        if self.files:
            if not (free := [key for key in _FLAGS[:2] if key not in flags]):
                raise UserError("Beside classes, functions or instances, give config_dir or config_path, not both.")
            flags[free[0]] = self.folder
        return ["-m", *(f"--{key.replace('_', '-')}={value}" for key, value in flags.items()), *lines]

    def _lines(self, key: str, value: Any) -> Iterator[str]:
        value = (
            list(value) if isinstance(value, range) or (isinstance(value, np.ndarray) and value.ndim == 1) else value
        )
        if isinstance(value, dict) and not (key == "task" and {"train", "all"} & value.keys()):
            options = dict(value)
            if key in (*NAMED_GROUPS, "logger") and all(isinstance(inner, dict) for inner in options.values()):
                yield f"{key}={written(list(options))}"
            elif key in (*_SINGLE, "loss") and not isinstance(options.get("_target_", ""), str):
                yield from self._lines(key, options.pop("_target_"))
            for name, inner in options.items():
                yield from self._lines(f"{key}.{name}", inner)
        elif isinstance(value, str):
            yield f"{key}={value}"
        else:
            is_axis = isinstance(value, list) and value and (key not in _LISTS or isinstance(value[0], list | tuple))
            yield f"{key}={','.join(written(self._value(key, each)) for each in (value if is_axis else [value]))}"

    def _value(self, key: str, given: Any) -> Any:
        if key not in (*_SINGLE, *NAMED_GROUPS, "loss") or isinstance(given, str | None):
            return self.parts.value(given)
        if isinstance(given, list | tuple) and (key in NAMED_GROUPS or not given):
            names: set[str] = set()
            return [each if isinstance(each, str) else self._file(key, each, names) for each in given]
        return self._node(key, given) if key == "loss" else self._file(key, given, set())

    def _node(self, group: str, given: Any) -> Node:
        if not (isinstance(given, dict) and "_target_" in given):
            return self.parts.node(group, given)
        options = dict(given)
        target = options.pop("_target_")
        node = {"_target_": target} if isinstance(target, str) else self.parts.node(group, target)
        return node | self.parts.value(options)

    def _file(self, group: str, given: Any, taken: set[str]) -> str:
        """Make it a choice of its group, and return the choice's name. `taken` has the names beside it in its job."""
        node, package = self._node(group, given), group
        if group in NAMED_GROUPS:
            name = member_name(group, given.get("_target_") if isinstance(given, dict) else given, node)
            name += f"_{len(taken) + 1}" * (name in taken)
            taken.add(name)
            package = f"{group}.{name}"
        self.files += 1
        (path := self.folder / group / f"cell_{self.files}.yaml").parent.mkdir(exist_ok=True)
        path.write_text(f"# @package {package}\n{OmegaConf.to_yaml(node)}", encoding="utf-8")
        return path.stem
