"""Build the objects that a config names by `_target_`, and check their options against their signatures."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import pydantic
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from grokking.config import built_in
from grokking.config.values import Count, Keys, Node, Real, StepNumber, Whole, parse
from grokking.errors import UserError

# When an intervention acts. The framework reads these, so no constructor has to.
WINDOW: Node = {"start": (StepNumber, 0), "end": (StepNumber | None, None), "every": (Count, 1)}
# What a constructor is given, if it asks for it.
SUPPLIED = {"model": ("p", "vocab", "classes", "length", "operand_position"), "task": ("seed",)}
# These are given to a user's model only if it has no value of its own for them, as they may well name its options.
_IF_UNSET = ("features", "per_position")
_FOR_HYDRA = ("_partial_", "_convert_")  # Every component is built as if it had both.


@functools.cache
def locate(target: str) -> Callable[..., Any]:
    try:
        found = get_object(target)
    except (ImportError, ValueError) as error:
        moved = built_in.is_built_in(target) and built_in.targets().get(built_in.short_id(target))
        reason = f"it is now {moved}" if moved and moved != target else error.__cause__ or error
        raise UserError(f"_target_: {target} cannot be imported: {reason}") from None
    if not callable(found):
        raise UserError(f"_target_: {target} is not a class or a function.")
    return typing.cast(Callable[..., Any], found)


def named_in(value: object) -> list[str]:
    """Every `_target_` in a part of a config, at any depth."""
    if isinstance(value, dict):
        own = [value["_target_"]] if "_target_" in value else []
        return own + named_in(list(value.values()))
    return [target for item in value for target in named_in(item)] if isinstance(value, list | tuple) else []


def takes(target: str, option: str) -> bool:
    return option in _parameters(target)


def takes_any(target: str) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in _parameters(target).values())


def is_torch_optimizer(target: str) -> bool:
    import torch  # Whoever defines one has imported it already.

    return isinstance(found := locate(target), type) and issubclass(found, torch.optim.Optimizer)


def forget() -> None:
    """Look every target up afresh, as its class may have been defined again."""
    locate.cache_clear()
    _bare.cache_clear()
    _schema.cache_clear()
    _parameters.cache_clear()


def framework_options(group: str) -> Node:
    if group == "probe":
        return {"every": (Count | None, None)}
    return WINDOW if group in ("intervention", "curriculum") else {}


@functools.cache
def framework_schema(group: str) -> type[pydantic.BaseModel]:
    return pydantic.create_model("Options", __base__=Keys, **framework_options(group))


def _supplied(target: str, group: str) -> tuple[str, ...]:
    """The arguments that the framework passes, and that are therefore no options."""
    if group == "optimizer" and is_torch_optimizer(target):
        return next(iter(_parameters(target))), "lr", "weight_decay"
    if group == "loss" and not inspect.isclass(locate(target)):
        return tuple(_parameters(target))[:2]
    return SUPPLIED.get(group, ())


@functools.cache
def _parameters(target: str) -> Mapping[str, inspect.Parameter]:
    found = locate(target)
    if inspect.isclass(found) and inspect.isfunction(type(found).__call__):  # Its metaclass passes the options on.
        found = types.MethodType(found.__init__, found) if found.__init__ is not object.__init__ else lambda: None
    try:
        return inspect.signature(found, eval_str=True).parameters
    except NameError:  # An annotation that exists only for type checkers.
        return inspect.signature(found).parameters


@functools.cache
def _schema(target: str, group: str, nested: frozenset[str], unset: frozenset[str]) -> type[pydantic.BaseModel]:
    """The options in `nested` are objects that Hydra builds, so only their names are checked."""
    fields, extra = dict(framework_options(group)), "forbid"
    for name, parameter in _parameters(target).items():
        if parameter.kind is parameter.VAR_KEYWORD:
            extra = "allow"
        elif name in fields:
            raise UserError(f"{target} must not take `{name}`: every {group} already has that option.")
        elif name in unset and (built_in.is_built_in(target) or parameter.default is parameter.empty):
            continue
        elif name in nested:
            fields[name] = (Any, ...)
        elif parameter.kind is not parameter.VAR_POSITIONAL and name not in _supplied(target, group):
            default = ... if parameter.default is parameter.empty else parameter.default
            if not isinstance(default, int | float | str | list | tuple | type(None) | type(...)):
                continue  # A default such as a class or a function has no place in a config.
            kind = parameter.annotation
            if kind is parameter.empty or isinstance(kind, str):
                kind = float if isinstance(default, float) else Any
            fields[name] = (Real if kind is float else Whole if kind is int else kind, default)
    settings = Keys.model_config | {"extra": extra, "arbitrary_types_allowed": True}
    return pydantic.create_model("Options", __config__=typing.cast(pydantic.ConfigDict, settings), **fields)


def complete(node: Node, group: str, path: str) -> Node:
    """The node with every option checked and coerced, and spelt out unless the class is another library's.

    There a new release may add an option, which must not make new runs of old ones.
    """
    options = {key: value for key, value in node.items() if key not in _FOR_HYDRA}
    unbuilt = {} if options.pop("_recursive_", True) else {"_recursive_": False}
    if not isinstance(target := options.pop("_target_", None), str):
        raise UserError(f"{path} has no _target_. Is it selected, as in {path.replace('.', '=')}?")
    for inner in named_in(options):
        locate(inner)
    foreign = (
        group == "callbacks"
        or (group == "loss" and target.startswith("torch"))
        or (group == "optimizer" and is_torch_optimizer(target))
    )
    for name in {"lr", "weight_decay"} & options.keys() if foreign and group == "optimizer" else ():
        raise UserError(
            f"{path}.{name} is passed on from the top-level key. Set {'lr' if name == 'lr' else 'wd'} instead."
        )
    nested = frozenset(key for key, value in options.items() if named_in(value))
    unset = frozenset(
        key for key in _IF_UNSET if group == "model" and (key not in options or built_in.is_built_in(target))
    )
    schema = _schema(target, group, nested, unset)
    options = parse(schema, options, f"{path}.").model_dump(exclude_unset=foreign)
    if group in ("intervention", "curriculum") and options["end"] is not None and options["end"] < options["start"]:
        raise UserError(f"{path}.end={options['end']} comes before {path}.start={options['start']}.")
    return {"_target_": target, **options, **unbuilt}


def essence(node: Node, group: str) -> Node:
    """The node as the identity sees it: under its short id, and without the options that are neutral."""
    name = built_in.short_id(node["_target_"])
    neutral = {key: default for key, (_, default) in framework_options(group).items()} | built_in.NEUTRAL.get(name, {})
    return {key: value for key, value in node.items() if (key, value) not in neutral.items()} | {"_target_": name}


def build(node: Node, group: str, *arguments: Any, **facts: Any) -> Any:
    """Instantiate a completed node, with those of the `facts` that its target asks for."""
    asked = _parameters(node["_target_"])
    return partial(node, group)(*arguments, **{k: v for k, v in facts.items() if k in asked and k not in node})


def partial(node: Node, group: str) -> Callable[..., Any]:
    """The node's target with its options bound, and the objects among them built."""
    skipped = {"_target_", "_recursive_", *framework_options(group)}
    options = {name: value for name, value in node.items() if name not in skipped}
    recursive = node.get("_recursive_", True)
    nested = {name: options.pop(name) for name in list(options) if named_in(options[name]) and recursive}
    try:
        target = _instantiated(node["_target_"], **nested) if nested else _bare(node["_target_"])
    except InstantiationException as error:
        raise UserError(f"{group}: {' '.join(str(error).split())}") from None
    return functools.partial(target, **options)


def _instantiated(target: str, /, **nested: Any) -> Any:
    """Called afterwards, the target raises its own errors, and its checked options keep their types."""
    return instantiate({"_target_": target, **nested}, _partial_=True, _convert_="all")


_bare = functools.cache(_instantiated)  # Hydra takes a millisecond, for each part of each run.
