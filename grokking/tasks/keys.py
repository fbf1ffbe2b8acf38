"""The keys of a task that depend on one another. Nothing here imports torch, so errors come at once."""

from grokking.config import Config, Node
from grokking.config.values import MAX_P, parse
from grokking.errors import UserError
from grokking.tasks import formula, groups

MAX_EXAMPLES = MAX_P**2  # For each operation.


def fixed_size(op: str) -> int | None:
    """The number of symbols, for the operations that do not take it from p."""
    if group := groups.named(op):
        return group.order
    return 2 if op == formula.PARITY else None


def validate(values: Node) -> Config:
    """Check the top-level keys, and settle the values that depend on others."""
    config = parse(Config, values)
    if config.batch_size is None:
        config = config.replace(sampling="replacement")
    if config.task is None:
        return _with_split(_with_operations(config))
    for key in ("table", "parity", "split"):
        if getattr(config, key) is not None:
            raise UserError(f"{key} belongs to the default task, and has no effect beside another.")
    return config.replace(skip_zero=False)


def unused(config: Config) -> set[str]:
    """The keys of the task that have no effect, as far as that is known without its data. See also `build.unused`."""
    keys = {"train_frac"} if config.train_size or config.split else set()
    if config.task:
        return keys | {"op", "p", "skip_zero", "tokens"}
    if config.split and not draws_from_splits(config) and formula.RANDOM_LABELS not in config.operations:
        keys.add("data_seed")
    if config.table:
        return keys | {"op", "p", "skip_zero"}
    if fixed_size(config.operations[0]):
        keys |= {"p", "skip_zero"}
    return keys | {"tokens"} if config.parity else keys


def draws_from_splits(config: Config) -> bool:
    """Whether the seed matters to examples that come split."""
    return bool(config.train_size or config.label_noise)


def _tidy(text: object) -> str:
    return " ".join(str(text).lower().split())


def _with_operations(config: Config) -> Config:
    names, tokens = list(map(_tidy, config.operations)), config.tokens
    if not names or len(set(map(formula.canonical, names))) < len(names):
        raise UserError(f"op={config.op} must list one operation or more, each once.")
    if len(set(tokens)) < len(tokens) or not {"a", "b"} <= set(tokens):
        raise UserError(f"tokens={tokens} must hold a and b, and no token twice.")
    if len(names) > 1 and "op" not in tokens:
        raise UserError(f"op={names} puts several operations in one model, which needs setup=multi_op.")
    if (formula.PARITY in names) != bool(config.parity) or (config.parity and len(names) > 1):
        raise UserError("op=parity and setup=parity go together, with no other operation.")
    if config.parity and config.parity.size > config.parity.bits:
        raise UserError("parity.size cannot be larger than parity.bits.")
    settled: Node = {"op": names if len(names) > 1 else names[0]}
    if sizes := {fixed_size(name) for name in names} - {None}:
        if len(sizes) > 1 or not all(map(fixed_size, names)):
            raise UserError(f"op={names} mixes operations on different sets of symbols.")
        settled |= {"p": sizes.pop(), "skip_zero": False}
    elif config.skip_zero is None:
        settled["skip_zero"] = names == ["mul"] and not config.table
    operands, *others = set(map(formula.arity, names))
    if others:
        raise UserError(f"op={names} mixes operations with different numbers of operands.")
    if config.p**operands > MAX_EXAMPLES:
        raise UserError(
            f"op={names[0]} has {operands} operands, so p={config.p} gives {config.p**operands:,} examples. "
            f"The limit is {MAX_EXAMPLES:,}: take p={int(MAX_EXAMPLES ** (1 / operands))} at most."
        )
    return config.replace(**settled)


def _with_split(config: Config) -> Config:
    if config.split is None:
        return config
    if config.table:
        raise UserError(
            "split is a formula in numbers, and a table has symbols. Give the table a column split instead."
        )
    if config.parity:
        raise UserError("split is a formula in operands, which op=parity does not have.")
    split = formula.canonical(_tidy(config.split), "split")
    if formula.arity(split, "split") > formula.arity(config.operations[0]):
        raise UserError(f"split={config.split} uses an operand that op={config.operations[0]} does not have.")
    return config.replace(split=split)
