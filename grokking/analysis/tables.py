"""Keeps the tables in a run's `analysis` folder up to date."""

import json

import torch

from grokking.analysis.stored import NotApplicableError, StoredRun
from grokking.config import Node, built_in, targets
from grokking.storage.folder import SOUND, Folder, as_text, write_atomically
from grokking.storage.source_code import source_digest


def _stamp(folder: Folder, name: str) -> Node | None:
    try:
        return dict(json.loads((folder.path / "analysis" / f"{name}.json").read_bytes()))
    except (OSError, ValueError):
        return None


def outdated(folder: Folder, analyses: dict[str, Node], steps: int) -> dict[str, Node]:
    """The analyses whose stored tables are missing or cut, or were made otherwise or from a shorter run."""
    return {name: node for name, node in analyses.items() if not _is_current(folder, _stamp(folder, name), node, steps)}


def _is_current(folder: Folder, stamp: Node | None, node: Node, steps: int) -> bool:
    if stamp is None:
        return False
    made_from, wanted = stamp["made_from"], _inputs(node, steps)
    if "sizes" not in stamp and built_in.is_built_in(node["_target_"]):  # Format 1 is trusted.
        return bool(
            made_from | {"source": wanted["source"], "options": built_in.relocated(made_from["options"])} == wanted
        )
    if made_from["source"] is None:  # It came from an archive, without the weights to redo it from.
        made_from = made_from | {"source": wanted["source"]}
    paths = {folder.path / "analysis" / f"{title}.csv": size for title, size in stamp.get("sizes", {}).items()}
    return made_from == wanted and all(path.exists() and path.stat().st_size == size for path, size in paths.items())


def _inputs(node: Node, steps: int) -> Node:
    return {"options": node, "source": source_digest(node["_target_"]), "steps": steps}


def analyse(stored: StoredRun, analyses: dict[str, Node]) -> list[str]:
    """Bring the tables in the run's `analysis` folder up to date. Returns why any could not be made."""
    place, steps = stored.folder.path / "analysis", stored.summary["steps"]
    for name, node in outdated(stored.folder, analyses, steps).items():
        tables, reason = {}, None
        try:
            if stored.summary["status"] not in SOUND:
                raise NotApplicableError(f"its status is {stored.summary['status']}")
            with torch.no_grad():
                tables = targets.build(node, "analysis")(stored)
        except NotApplicableError as error:
            reason = str(error)
        place.mkdir(exist_ok=True)
        for path in place.glob("*.csv"):
            if path.stem in (_stamp(stored.folder, name) or {}).get("tables", []) and path.stem not in tables:
                path.unlink()
        for title, table in tables.items():
            write_atomically(
                place / f"{title}.csv",
                table.map(as_text).to_csv(index=False, float_format="%.9g", lineterminator="\n"),
            )
        sizes = {title: (place / f"{title}.csv").stat().st_size for title in tables}
        stamp = {"made_from": _inputs(node, steps), "tables": list(tables), "sizes": sizes, "skipped": reason}
        write_atomically(place / f"{name}.json", json.dumps(stamp))
    reasons = {name: (_stamp(stored.folder, name) or {}).get("skipped") for name in analyses}
    return [f"No {name} analysis of {stored.folder.path.name}: {why}." for name, why in reasons.items() if why]
