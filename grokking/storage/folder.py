"""A run's folder. Writes are atomic, and nothing that is read from it can execute."""

import csv
import glob
import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import BaseFileLock, FileLock, Timeout
from safetensors import SafetensorError, safe_open

from grokking.errors import DamagedError, UserError
from grokking.storage import migration
from grokking.storage.events import EVENTS, Record
from grokking.storage.identity import read_notes

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
SET_ASIDE = "set-aside"  # Under `out`: runs that were stale or damaged.
SOUND = ("grokked", "stalled", "finished", "gave_up")
FINISHED = (*SOUND, "diverged")
Summary = dict[str, Any]
_NUMERIC = set("0123456789.,e+-inf\n")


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

    # Copies, because the format refuses tensors that share their memory.
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomically(path, save(plain, None if notes is None else {"notes": json.dumps(notes, default=str)}))


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _columns(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


def to_csv(records: Sequence[Record], written: list[str] | None = None) -> str:
    """With a header, unless these lines follow one that has the columns `written`."""
    columns = written or _columns(records)
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    if not written:
        writer.writerow(map(as_text, columns))
    for record in records:
        writer.writerow("" if math.isnan(value := record.get(name, math.nan)) else value for name in columns)
    return buffer.getvalue()


def from_csv(text: str) -> list[Record]:
    return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(io.StringIO(text))]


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
            if summary["format"] > FORMAT:
                raise UserError(f"{path} has format {summary['format']}, which needs a newer grokking.")
            summary.setdefault("t_alarm", None)  # Runs from before the margin was recorded have none.
            for key in ("status", "steps", *EVENTS):
                summary[key]
            if summary["format"] == 1:
                summary = migration.upgrade(summary, self.path, self.records)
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
        write_atomically(
            self.path / "summary.json",
            json.dumps({"format": FORMAT} | summary | {"format": FORMAT}, indent=1, default=str) + "\n",
        )

    def metrics_text(self) -> str:
        """The whole lines of metrics.csv. The last one may be half written."""
        try:
            text = (self.path / "metrics.csv").read_text(encoding="utf-8")
        except FileNotFoundError:
            return ""
        return text[: text.rfind("\n") + 1]

    def records(self) -> list[Record]:
        return from_csv(self.metrics_text())

    def whole_metrics(self, summary: Summary) -> str:
        """As `metrics_text`, but raises unless the text is sound and, for a finished run, reaches its end."""
        path = self.path / "metrics.csv"
        try:
            text = self.metrics_text()
        except UnicodeDecodeError:
            raise DamagedError(f"{path} is damaged.") from None
        header, *lines = text.splitlines() or ["step,"]
        if (
            not header.startswith("step,")
            or len({line.count(",") for line in lines}) > 1
            or set(text[len(header) :]) - _NUMERIC
        ):
            raise DamagedError(f"{path} is damaged.")
        if summary["status"] in FINISHED and not (lines and lines[-1].startswith(f"{summary['steps']},")):
            raise DamagedError(f"{path} does not reach step {summary['steps']}.")
        return text

    def checkpointed_records(self) -> list[Record]:
        """Empty if there is no sound checkpoint."""
        try:
            return list(read_notes(self.path / "checkpoint.safetensors")["history"])
        except (OSError, SafetensorError, ValueError, KeyError):
            return []

    def damage(self, summary: Summary, needed: Sequence[str] = ()) -> str | None:
        """What a finished run has lost. Tensors may be deleted to save space, unless they are `needed`."""
        try:
            self.whole_metrics(summary)
        except DamagedError as error:
            return str(error).rstrip(".")
        needed = [*needed, *["weights"] * self.has("checkpoint")]
        for path in {*(self.path / f"{name}.safetensors" for name in needed), *self.path.glob("[!.]*.safetensors")}:
            if path.stem != "checkpoint" and not self.is_whole(path.stem):  # That matters only to a run that goes on.
                return f"{path} is {'damaged' if path.exists() else 'missing'}"
        return None

    def is_whole(self, name: str) -> bool:
        try:
            read_notes(self.path / f"{name}.safetensors")
        except (OSError, SafetensorError, ValueError):
            return False
        return True

    def write_metrics(self, history: Sequence[Record], written: list[str] | None = None) -> list[str]:
        """Add the last record to a file that has the columns `written`, or write all. Returns the columns."""
        path = self.path / "metrics.csv"
        if written and history[-1].keys() <= set(written):
            with path.open("a", encoding="utf-8", newline="") as file:
                file.write(to_csv(history[-1:], written))
            return written
        write_atomically(path, to_csv(history))
        return _columns(history)

    def has(self, name: str) -> bool:
        return (self.path / f"{name}.safetensors").exists()

    def write(self, name: str, tensors: Mapping[str, "Tensor"], notes: object = None) -> None:
        write_tensors(self.path / f"{name}.safetensors", tensors, notes)

    def read(self, name: str) -> dict[str, "Tensor"]:
        return self.read_with_notes(name)[0]

    def read_with_notes(self, name: str) -> tuple[dict[str, "Tensor"], Any]:
        path = self.path / f"{name}.safetensors"
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads((file.metadata() or {}).get("notes", "null"))
                return {key: file.get_tensor(key).clone() for key in file.keys()}, notes  # noqa: SIM118
        except FileNotFoundError:
            raise DamagedError(f"{path} is missing.") from None
        except (SafetensorError, ValueError) as error:
            raise DamagedError(f"{path} is damaged ({error}).") from None

    def set_aside(self, why: str) -> Path:
        shelf = self.path.parent / SET_ASIDE
        shelf.mkdir(exist_ok=True)
        count = 1
        while (place := shelf / f"{self.path.name}.{why}{count}").exists():
            count += 1
        return self.path.rename(place)

    def set_aside_as(self, why: str) -> list["Folder"]:
        return [
            Folder(path)
            for path in sorted((self.path.parent / SET_ASIDE).glob(f"{glob.escape(self.path.name)}.{why}*"))
        ]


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
