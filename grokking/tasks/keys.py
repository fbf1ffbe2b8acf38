"""The keys of a task that depend on one another. Nothing here imports torch, so errors come at once."""

import math

from grokking.config import Config, Node
from grokking.config.values import parse
from grokking.errors import UserError
from grokking.tasks import formula


def fixed_size(op: str) -> int | None:
    """The number of symbols, for the operations that do not take it from p."""
    if op in formula.PERMUTATIONS:
        return math.factorial(formula.PERMUTATIONS[op][0])
    return 2 if op == formula.PARITY else None


def validate(values: Node) -> Config:
    """Check the top-level keys, and settle the values that depend on others."""
    config = parse(Config, values)
    names, tokens = [" ".join(str(name).lower().split()) for name in config.operations], config.tokens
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
    if config.batch_size is None:
        settled["sampling"] = "replacement"
    if sizes := {fixed_size(name) for name in names} - {None}:
        if len(sizes) > 1 or not all(map(fixed_size, names)):
            raise UserError(f"op={names} mixes operations on different sets of symbols.")
        settled |= {"p": sizes.pop(), "skip_zero": False}
    elif config.skip_zero is None:
        settled["skip_zero"] = names == ["mul"] and not config.table
    return config.replace(**settled)
