"""The one way from a config to its task. Data is read once, and runs with the same data share its tensors."""

import functools
import json
import weakref
from collections import deque
from collections.abc import Hashable

from grokking.config import Config, Node, built_in, targets
from grokking.errors import UserError
from grokking.tasks import arrays, keys, modular, own
from grokking.tasks.examples import Examples
from grokking.tasks.splits import UNSPLIT
from grokking.tasks.tables import Table, with_table
from grokking.tasks.task import Task

_SPLIT_KEYS = {"train_frac", "train_size", "label_noise"}
# With the seed, these decide a task.
TASK_KEYS = {"task", "data_digest", "op", "p", "split", "skip_zero", "tokens", "within", "parity", *_SPLIT_KEYS}

# A task is shared for as long as any run holds it, and the latest few for longer.
_tasks: weakref.WeakValueDictionary[Hashable, Task] = weakref.WeakValueDictionary()
_latest: deque[Task] = deque(maxlen=4)


def build_task(config: Config, table: Table | None = None) -> Task:
    """The examples of a config that has been through `with_data`, which also gives the `table`."""
    if config.task is None:
        key: tuple[Hashable, ...] = (
            config.model_dump_json(include=TASK_KEYS),
            table and table.digest,
            config.split_seed,
        )
        build = functools.partial(modular.build_task, config, table)
    else:
        source = _source(config.task)
        if config.data_digest not in (None, source.digest):
            raise UserError(f"The data of the task {config.task['_target_']} is no longer what this run began with.")
        examples = source.at(config.split_seed)
        seed = config.split_seed if own.is_shuffled(examples, config) else None
        key = source, examples.digest, config.model_dump_json(include=_SPLIT_KEYS), seed
        build = functools.partial(own.divide, examples, config)
    if (task := _tasks.get(key)) is None:
        task = _tasks[key] = build()
        _latest.append(task)
    return task


def examples_to_keep(config: Config) -> Examples | None:
    """Those of a file or of the user's code, which may be gone when a run is read."""
    return _source(config.task).at(config.split_seed) if config.task and config.data_digest else None


def with_data(config: Config) -> tuple[Config, Table | None]:
    """The config with the keys that follow from its data, and its table if it has one.

    `data_digest` is the content of a table, of an array file, or of what the user's own task returns for seed 0.
    It is the same for all seeds, so that they remain one setting.
    """
    if config.task is None:
        return with_table(config)
    return config.replace(op=own.name_of(config.task), data_digest=_source(config.task).digest), None


def unused(config: Config, table: Table | None = None) -> set[str]:
    """The keys of the task that have no effect on this data."""
    found = keys.unused(config)
    if table and table.splits:
        found |= {"train_frac"} if keys.draws_from_splits(config) else {"train_frac", "data_seed"}
    if config.task:
        source = _source(config.task)
        if UNSPLIT not in source.first.parts:
            found.add("train_frac")
        if not source.seeded and not own.is_shuffled(source.first, config):
            found.add("data_seed")
    return found


def forget() -> None:
    """Call every task afresh, as the code or the files behind it may have changed."""
    _called.cache_clear()
    _tasks.clear()
    _latest.clear()


class _Source:
    """A `_target_` with its options. It is called again only for another seed, and only if that can matter."""

    def __init__(self, node: Node) -> None:
        target = node["_target_"]
        self.first, self.seeded = own.call(node, 0)
        self._drawn = functools.lru_cache(maxsize=2)(lambda seed: own.call(node, seed)[0])
        self.digest = self.first.digest if target == own.ARRAYS or not built_in.is_built_in(target) else None
        if not built_in.is_built_in(target) and own.call(node, 0)[0].digest != self.digest:
            raise UserError(
                f"The task {target} gives other examples each time, so its runs could not be resumed or compared. "
                "Let it take `seed`, and seed its generators with that."
            )

    def at(self, seed: int) -> Examples:
        return self._drawn(seed) if self.seeded and seed else self.first


def _source(node: Node) -> _Source:
    target = node["_target_"]
    version = arrays.version(node["path"]) if target == own.ARRAYS else targets.locate(target)
    return _called(_Options(node), version)


class _Options:
    """A node as the key of a cache."""

    def __init__(self, node: Node) -> None:
        self.node, self.text = node, json.dumps(node, sort_keys=True, default=repr)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Options) and self.text == other.text


@functools.lru_cache(maxsize=8)
def _called(options: _Options, version: Hashable) -> _Source:
    return _Source(options.node)
