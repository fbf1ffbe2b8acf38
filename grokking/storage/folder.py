"""A run's folder. Writes are atomic, and nothing that is read from it can execute."""

import csv
import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import BaseFileLock, FileLock, Timeout

from grokking.errors import DamagedError, UserError
from grokking.storage.events import EVENTS, Record

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
SET_ASIDE = "set-aside"  # Under `out`: runs that were stale or damaged, and were trained again.
FINISHED = ("grokked", "stalled", "diverged")
Summary = dict[str, Any]


def write_atomically(path: Path, content: bytes | str, durable: bool = True) -> None:
    """The file is always whole. A `durable` one also survives a power cut."""
    scratch = path.with_name(f".{path.name}.part")
    try:
        with scratch.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        scratch.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], notes: object = None) -> None:
    from safetensors.torch import save

    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    plain = {name: tensor.clone() if tensor._is_view() else tensor for name, tensor in plain.items()}
    write_atomically(path, save(plain, None if notes is None else {"notes": json.dumps(notes)}))


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _csv(records: Sequence[Record], columns: list[str], header: bool) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    if header:
        writer.writerow(map(as_text, columns))
    for record in records:
        writer.writerow("" if math.isnan(value := record.get(name, math.nan)) else value for name in columns)
    return buffer.getvalue()


@dataclass(frozen=True)
class Folder:
    path: Path

    def lock(self) -> BaseFileLock:
        """Held by the run's one writer. It lies outside the folder, which may have to be moved."""
        return FileLock(self.path.parent / ".locks" / self.path.name, thread_local=False)

    def in_use(self) -> bool:
        lock = self.lock()
        try:
            if Path(lock.lock_file).exists():
                lock.acquire(timeout=0)
                lock.release()
        except OSError as error:  # On a read-only copy nobody is writing.
            return isinstance(error, Timeout)
        return False

    def summary(self) -> Summary | None:
        """None if the run has not begun."""
        path = self.path / "summary.json"
        try:
            summary = json.loads(path.read_bytes())
            if summary["format"] != FORMAT:
                raise UserError(f"{path} has format {summary['format']}, which needs a newer grokking.")
            for key in ("status", "steps", *EVENTS):
                summary[key]
            summary["config"]["seed"]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except UserError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(f"{path} is damaged ({type(error).__name__}: {error}).") from None
        return dict(summary)

    def write_summary(self, summary: Summary) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / "summary.json", json.dumps({"format": FORMAT} | summary, indent=1) + "\n")

    def metrics_text(self) -> str:
        """The whole lines of metrics.csv. The last one may be half written."""
        try:
            text = (self.path / "metrics.csv").read_text(encoding="utf-8")
        except FileNotFoundError:
            return ""
        return text[: text.rfind("\n") + 1]

    def records(self) -> list[Record]:
        rows = csv.DictReader(io.StringIO(self.metrics_text()))
        return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]

    def write_metrics(self, history: Sequence[Record], written: list[str] | None = None) -> list[str]:
        """Add the last record to a file that has the columns `written`, or write all. Returns the columns."""
        path = self.path / "metrics.csv"
        if written and history[-1].keys() <= set(written):
            with path.open("a", encoding="utf-8", newline="") as file:
                file.write(_csv(history[-1:], written, header=False))
            return written
        columns = list(dict.fromkeys(name for record in history for name in record))
        write_atomically(path, _csv(history, columns, header=True))
        return columns

    def has(self, name: str) -> bool:
        return (self.path / f"{name}.safetensors").exists()

    def write(self, name: str, tensors: Mapping[str, "Tensor"], notes: object = None) -> None:
        write_tensors(self.path / f"{name}.safetensors", tensors, notes)

    def read(self, name: str) -> dict[str, "Tensor"]:
        return self.read_with_notes(name)[0]

    def read_with_notes(self, name: str) -> tuple[dict[str, "Tensor"], Any]:
        from safetensors import SafetensorError, safe_open

        path = self.path / f"{name}.safetensors"
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads((file.metadata() or {}).get("notes", "null"))
                return {key: file.get_tensor(key).clone() for key in file.keys()}, notes  # noqa: SIM118
        except FileNotFoundError:
            raise DamagedError(f"{path} is missing.") from None
        except (SafetensorError, ValueError) as error:
            raise DamagedError(f"{path} is damaged ({error}).") from None

    def set_aside(self) -> Path:
        shelf = self.path.parent / SET_ASIDE
        shelf.mkdir(exist_ok=True)
        count = 1
        while (place := shelf / f"{self.path.name}.{count}").exists():
            count += 1
        return self.path.rename(place)


def find_folders(out: Path) -> list[Folder]:
    """Every run folder at or under `out`."""
    if not out.is_dir():
        raise UserError(f"There is no folder {out}.")
    found = []
    for root, folders, files in os.walk(out):
        if {"summary.json", "checkpoint.safetensors"} & set(files):
            found.append(Folder(Path(root)))
            folders.clear()
        folders[:] = sorted(name for name in folders if name not in (SET_ASIDE, "wandb") and name[0] != ".")
    return found
