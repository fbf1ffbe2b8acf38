"""What a class's methods are, and which names they use."""

import inspect
from collections.abc import Collection, Iterable
from types import CodeType, FunctionType


def methods_of(kind: type, but: Collection[type] = ()) -> dict[str, FunctionType]:
    """Static methods, class methods and properties too."""
    members = {name: member for cls in reversed(kind.__mro__) if cls not in but for name, member in vars(cls).items()}
    bare = {name: getattr(member, "__func__", getattr(member, "fget", member)) for name, member in members.items()}
    return {name: member for name, member in bare.items() if inspect.isfunction(member)}


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def read_by(kind: type, hooks: Iterable[str]) -> set[str]:
    """The names that these methods use, themselves or through others."""
    methods, names, waiting = methods_of(kind), set[str](), list(hooks)
    while waiting:
        if method := methods.pop(waiting.pop(), None):
            names |= (found := names_in(method.__code__))
            waiting += found
    return names
