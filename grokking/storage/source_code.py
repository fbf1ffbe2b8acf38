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

from grokking.config import targets

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_imported: dict[str, tuple[Path, bytes]] = {}  # What counts is the source that was imported, not a later edit.


@functools.cache
def source_digest(target: str) -> str:
    """Covers the target's module and the user's own modules that it imports. Comments do not count."""
    located = targets.locate(target)
    found: dict[str, str] = {}
    if module := inspect.getmodule(located):
        _collect(module, found)
    if not found:  # Defined in a notebook, so there is only its bytecode.
        codes = [member.__code__ for member in (located, *vars(located).values()) if inspect.isfunction(member)]
        found = {code.co_name: repr((code.co_code, code.co_names, code.co_consts)) for code in codes}
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:16]


def refresh() -> None:
    """Notice what has been edited since this process last launched a sweep, so that it is imported again."""
    if any(not path.exists() or path.read_bytes() != source for path, source in _imported.values()):
        for name in _imported:
            if name != "__main__" and not name.startswith("grokking."):
                sys.modules.pop(name, None)
        _imported.clear()
    targets.forget()
    source_digest.cache_clear()


def _collect(module: ModuleType, found: dict[str, str]) -> None:
    path = Path(getattr(module, "__file__", None) or "")
    if module.__name__ in found or path.suffix != ".py":
        return
    _, source = _imported.setdefault(module.__name__, (path, path.read_bytes()))
    found[module.__name__], imported = _read(source, module.__package__ or "")
    for name in imported:
        other = sys.modules.get(name)
        file = getattr(other, "__file__", None)
        own = file and not file.startswith(_INSTALLED) and "site-packages" not in file
        if other and own and name.split(".")[0] != "grokking" and not module.__name__.startswith("grokking."):
            _collect(other, found)


@functools.cache
def _read(source: bytes, package: str) -> tuple[str, list[str]]:
    """The code without comments, docstrings or layout, and the modules that it may import."""
    tree, imported = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree), imported
