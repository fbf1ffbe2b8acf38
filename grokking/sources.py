"""A digest of the source code behind a `_target_`, to tell when stored results have gone stale."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

from grokking import targets

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def source_digest(target: str) -> str:
    """Covers the target's module and the user's own modules that it imports. Comments do not count."""
    module = inspect.getmodule(targets.locate(target))
    found: dict[str, str] = {}
    if module is not None:
        _collect(module, found)
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:16]


def _collect(module: ModuleType, found: dict[str, str]) -> None:
    path = Path(getattr(module, "__file__", None) or "")
    if module.__name__ in found or path.suffix != ".py":
        return
    found[module.__name__], imported = _read(path, module.__package__ or "")
    for name in imported:
        other = sys.modules.get(name)
        file = getattr(other, "__file__", None)
        own = file and not file.startswith(_INSTALLED) and "site-packages" not in file
        if other and own and name.split(".")[0] != "grokking" and not module.__name__.startswith("grokking."):
            _collect(other, found)


@functools.cache  # What counts is the source that this process imported, not a later edit.
def _read(path: Path, package: str) -> tuple[str, list[str]]:
    """The code without comments, docstrings or layout, and the modules that it may import."""
    tree, imported = ast.parse(path.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree), imported
