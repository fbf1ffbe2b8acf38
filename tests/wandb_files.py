"""Read W&B's offline files, for which the library has no reader."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record


def records(path):
    """A 7-byte header, then length-prefixed pieces in blocks of 32 KiB."""
    data, at, piece = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if 0 < (left := -at % 32768) < 7:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        piece, at = piece + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # A whole record, or its last piece.
            yield Record.FromString(piece)
            piece = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(out):
    """For each offline run: its record, config, history, summary and metric definitions."""
    runs = []
    for path in sorted(out.glob("wandb/offline-run-*/*.wandb")):
        found = list(records(path))
        run = next(record.run for record in found if record.HasField("run"))
        runs.append(
            {
                "run": run,
                "config": _values(run.config.update),
                "history": [_values(record.history.item) for record in found if record.HasField("history")],
                "summary": _values(item for record in found for item in record.summary.update),
                "metrics": [record.metric for record in found if record.HasField("metric")],
            }
        )
    return runs
