"""Build the objects that a config names by `_target_`, and check their options against their signatures."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

import pydantic
from hydra.utils import get_object

from grokking.config import built_in
from grokking.config.values import Count, Keys, Node, Real, StepNumber, Whole, parse
from grokking.errors import UserError

# When an intervention acts. The framework reads these, so no constructor has to.
WINDOW: Node = {"start": (StepNumber, 0), "end": (StepNumber | None, None), "every": (Count, 1)}
# What a model's constructor is given, if it asks for it.
TASK_FACTS = ("p", "vocab", "classes", "length", "operand_position")


@functools.cache
def locate(target: str) -> Callable[..., Any]:
    try:
        found = get_object(target)
    except ImportError as error:
        raise UserError(f"_target_: {target} cannot be imported: {error.__cause__ or error}") from None
    if not callable(found):
        raise UserError(f"_target_: {target} is not a class or a function.")
    return typing.cast(Callable[..., Any], found)


def forget() -> None:
    """Look every target up afresh, as its class may have been defined again."""
    locate.cache_clear()
    _schema.cache_clear()


def framework_options(group: str) -> Node:
    if group == "probe":
        return {"every": (Count | None, None)}
    return WINDOW if group in ("intervention", "curriculum") else {}


@functools.cache
def _schema(target: str, group: str) -> type[pydantic.BaseModel]:
    fields, extra = dict(framework_options(group)), "forbid"
    for name, parameter in inspect.signature(locate(target), eval_str=True).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            extra = "allow"
        elif name in fields:
            raise UserError(f"{target} must not take `{name}`: every {group} already has that option.")
        elif parameter.kind is not parameter.VAR_POSITIONAL and (group != "model" or name not in TASK_FACTS):
            default = ... if parameter.default is parameter.empty else parameter.default
            if not isinstance(default, int | float | str | list | tuple | type(None) | type(...)):
                continue  # A default such as a class or a function has no place in a config.
            kind = parameter.annotation
            if kind is parameter.empty:
                kind = float if isinstance(default, float) else Any
            fields[name] = (Real if kind is float else Whole if kind is int else kind, default)
    settings = Keys.model_config | {"extra": extra, "arbitrary_types_allowed": True}
    return pydantic.create_model("Options", __config__=typing.cast(pydantic.ConfigDict, settings), **fields)


def complete(node: Node, group: str, path: str) -> Node:
    """The node with every option checked, coerced and spelt out."""
    options = dict(node)
    if not isinstance(target := options.pop("_target_", None), str):
        raise UserError(f"{path} has no _target_. Is it selected, as in {path.replace('.', '=')}?")
    options = parse(_schema(target, group), options, f"{path}.").model_dump()
    if options.get("end") is not None and options["end"] < options.get("start", 0):
        raise UserError(f"{path}.end={options['end']} comes before {path}.start={options['start']}.")
    return {"_target_": target, **options}


def essence(node: Node, group: str) -> Node:
    """The node as the identity sees it: under its short id, and without the options that are neutral."""
    name = built_in.short_id(node["_target_"])
    neutral = {key: default for key, (_, default) in framework_options(group).items()} | built_in.NEUTRAL.get(name, {})
    return {key: value for key, value in node.items() if (key, value) not in neutral.items()} | {"_target_": name}


def build(node: Node, group: str, **facts: Any) -> Any:
    """Call a node's target with its options, and with those of the `facts` that it asks for."""
    target, skipped = locate(node["_target_"]), {"_target_", *framework_options(group)}
    asked = inspect.signature(target).parameters if facts else {}
    options = {name: value for name, value in node.items() if name not in skipped}
    return target(**options, **{name: value for name, value in facts.items() if name in asked})
