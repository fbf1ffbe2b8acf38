"""The small files of finished runs, as one zip file that can be committed and added to.

Members are compressed one by one, in order and without dates, so version control stores only what was added.
"""

import io
import json
import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

from grokking.errors import UserError
from grokking.storage import provenance
from grokking.storage.folder import FINISHED, Folder, write_atomically
from grokking.storage.results import Results

MOST_BYTES = 20_000_000
_MOST_UNPACKED = 50 * MOST_BYTES
_MEMBER = re.compile(r"(\w[\w.+-]*)/(summary\.json|metrics\.csv|analysis/\w+\.(?:csv|json)|[\w+-]+\.json)", re.ASCII)
_SUMMARY, _TUNING = "summary.json", "tuning"
Files = dict[str, bytes]  # By their path inside a folder.


def restore(archive: Path, out: Path) -> int:
    """Unpack the runs that `out` has not begun, and count them. The launcher then takes them as finished."""
    folders = _read(archive)
    for name, content in folders.pop(_TUNING, {}).items():
        if not (path := out / _TUNING / name).exists():
            _write(path, content)
    new = {name: files for name, files in folders.items() if not (out / name / _SUMMARY).exists()}
    for name, files in new.items():
        for file in sorted(files, key=lambda file: file == _SUMMARY):  # It comes last, as it makes the folder a run.
            _write(out / name / file, files[file])
    return len(new)


def require_purpose(archive: Path, purpose: str) -> None:
    """Runs of a trial with other options must not pass for evidence once those options are forgotten."""
    if _read(archive):
        with zipfile.ZipFile(archive) as file:
            if (made := file.comment.decode(errors="replace")) != purpose:
                raise UserError(
                    f"{archive} holds runs of {made or 'the studies as published'}, and this command is of "
                    f"{purpose or 'the studies as published'}. Give the same options, or another archive."
                )


def add(archive: Path, out: Path, purpose: str = "") -> int:
    """Add the fresh, finished runs in `out`, and count those that are new or have changed."""
    folders, results, changed = _read(archive), Results.read(out), 0
    runs = results.runs[results.runs.status.isin(FINISHED) & ~results.runs.stale.astype(bool)]
    for name in (name for name in runs.run if _MEMBER.fullmatch(f"{name}/{_SUMMARY}")):
        files = _merged(folders.get(name), _small_files(results.folders[name]))
        changed += files != folders.get(name)
        folders[name] = files
    folders[_TUNING] = folders.get(_TUNING, {}) | {
        path.name: path.read_bytes() for path in out.glob(f"{_TUNING}/*.json")
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as file:
        file.comment = purpose.encode()
        for name, files in sorted(folders.items()):
            for path, content in sorted(files.items()):
                file.writestr(zipfile.ZipInfo(f"{name}/{path}"), content, zipfile.ZIP_DEFLATED, 9)
    if (size := packed.tell()) > MOST_BYTES:
        raise UserError(f"{archive} is unchanged: with the runs in {out} it would take {size / 1e6:.1f} MB, of 20.")
    if not archive.exists() or _read(archive) != {name: files for name, files in folders.items() if files}:
        write_atomically(archive, packed.getvalue())
    return changed


def _read(archive: Path) -> dict[str, Files]:
    folders: defaultdict[str, Files] = defaultdict(dict)
    try:
        with zipfile.ZipFile(archive) as file:
            if sum(member.file_size for member in file.infolist()) > _MOST_UNPACKED:
                raise ValueError("it unpacks to over a gigabyte")
            for name in file.namelist():
                if not (match := _MEMBER.fullmatch(name)):
                    raise ValueError(f"it holds {name!r}")
                folders[match[1]][match[2]] = file.read(name)
        for name in folders.keys() - {_TUNING}:
            int(json.loads(folders[name][_SUMMARY])["steps"])
    except FileNotFoundError:
        return {}
    except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"{archive} is not an archive of runs: {error}.") from None
    return dict(folders)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content, durable=False)


def _merged(old: Files | None, new: Files) -> Files:
    """Of two copies that the same code made, the longer stays, and equals pool their analyses."""
    if old is None or provenance.differ(before := json.loads(old[_SUMMARY]), now := json.loads(new[_SUMMARY])):
        return new
    return old if before["steps"] > now["steps"] else old | new if before["steps"] == now["steps"] else new


def _small_files(folder: Folder) -> Files:
    summary = json.loads((folder.path / _SUMMARY).read_bytes())
    summary["config"] |= {"out": "runs", "logger": None}  # They name places on one machine.
    files = {_SUMMARY: json.dumps(summary).encode(), "metrics.csv": _rounded(folder.metrics_text()).encode()}
    for path in folder.path.glob("analysis/[!.]*"):
        name, content = f"analysis/{path.name}", path.read_bytes()
        if _MEMBER.fullmatch(f"run/{name}"):
            files[name] = _kept_for_good(content) if path.suffix == ".json" else content
    return files


def _kept_for_good(stamp: bytes) -> bytes:
    """Without its weights, an analysis can be redone only by training again. No edit of its code is to cause that."""
    values = json.loads(stamp)
    values["made_from"]["source"] = None
    return json.dumps(values).encode()


def _rounded(metrics: str) -> str:
    """To five digits, which halves the file. Steps and accuracies, on which events rest, stay exact."""
    header, *lines = metrics.splitlines()
    exact = [name == "step" or "_acc" in name for name in header.split(",")]
    rows = (
        ",".join(cell if keep or not cell else f"{float(cell):.5g}" for cell, keep in zip(row, exact, strict=False))
        for row in (line.split(",") for line in lines)
    )
    return "\n".join([header, *rows, ""])
