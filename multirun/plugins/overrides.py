"""A small pass that turns what users type, and the blocks of a grid, into overrides that Hydra reads."""

import functools
import itertools
import re
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from grokking.config.values import MAX_JOBS, unknown_key
from grokking.errors import UserError, nearest
from grokking.multirun.plugins.user_configs import ALL_GROUPS, LIST_GROUPS

# Keys whose values need no quotes of Hydra's.
FORMULAS = ("op", "split")
FILES = ("table", "branch", "task.path")
FOLDERS = ("out",)

Axes = dict[str, list[str]]  # For each key, an override for each of its values.
_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1""", re.DOTALL)
_SWEEP = re.compile(r"(choice|sort|shuffle)\((.*)\)", re.DOTALL)
_parser = functools.cache(OverridesParser.create)


@functools.lru_cache(maxsize=2**16)
def read(line: str) -> Override:
    try:
        return _parser().parse_overrides([line])[0]
    except HydraException as error:
        reason = str(error).splitlines()[-2].strip(" ^") or "it has a character that needs quotes"
        raise UserError(f"{line} cannot be read: {reason}.") from None


class Speller:
    """Needs Hydra to be initialised. `config_name` is a primary config that may add to the search path."""

    def __init__(self, config_name: str | None, arguments: list[str], listed: dict[object, list[str]]) -> None:
        self.loader: ConfigLoader = GlobalHydra.instance().config_loader()
        self.config_name, self.listed = config_name, listed
        self.searchpath = [line for line in arguments if line.lstrip("+").startswith("hydra.searchpath=")]

    def options(self, group: str, kind: ObjectType = ObjectType.CONFIG) -> list[str]:
        if (key := (group, kind, *self.searchpath)) not in self.listed:
            self.listed[key] = self.loader.get_group_options(group, kind, self.config_name, self.searchpath)
        return self.listed[key]

    def selects(self, override: Override) -> bool:
        """Whether it chooses from a group, rather than setting a value."""
        key = override.key_or_group
        if isinstance(override.value(), dict) or "." in key:
            return False
        if key == "loss":
            return override.is_add() and override.value() in self.options("loss")
        return key in ALL_GROUPS or "/" in key or key in self.options("", ObjectType.GROUP)

    def spell(self, argument: str) -> str:
        head, equals, text = argument.partition("=")
        key = head.lstrip("+~")
        if not key or not (equals or head.startswith("~")):
            raise UserError(f"{argument} is not of the form KEY=VALUE. Lists take no spaces: lr=1e-3,1e-4.")
        if key.lower() in ("lambda", "λ"):
            raise unknown_key(key, [])
        if equals and not text.strip():
            raise UserError(f"{key}= has no value.")
        if equals and key in (*FORMULAS, *FILES, *FOLDERS):
            return f"{head}={_protect(key, text)}"
        if key == "loss" and text in self.options("loss"):  # A file of the user's. Any other name is a value.
            return f"+loss={text}"
        if not self.selects(override := read(argument)):
            return argument
        if override.is_delete() and key in LIST_GROUPS:  # Hydra cannot take a name out of a list of defaults.
            return f"~{key}.{self._choice(key, text)}" if equals else f"{key}=[]"
        if override.is_delete():
            return argument
        # Our groups are all in the defaults list, so only a list can be added to.
        if override.is_force_add() or (key in ALL_GROUPS and key not in LIST_GROUPS):
            head = key
        if isinstance(glob := override.value(), Glob):
            names = [written(name) for name in glob.filter(self.options(override.key_or_group))]
            values = [read(f"{head}={name}").value() for name in names]
        else:
            values = [read(line).value() for line in expand(argument)]
        if not values:
            raise UserError(f"{argument} matches nothing. {nearest('', self.options(override.key_or_group))}")
        return f"{head}={','.join(written(self._selection(override.key_or_group, value)) for value in values)}"

    def _selection(self, group: str, value: Any) -> str | list[str]:
        names = ["none" if name is None else str(name) for name in (value if isinstance(value, list) else [value])]
        if group in LIST_GROUPS or (group not in ALL_GROUPS and isinstance(value, list)):
            names = [self._choice(group, name) for name in names if name.lower() != "none"]
            if len(set(names)) < len(names):
                raise UserError(f"{group}={value} lists a name twice.")
            return names
        if value in (None, []) and group in ("experiment", "trainer", "task"):
            return []
        if len(names) != 1:
            raise UserError(f"{group} takes one name. To sweep it, write -m {group}=x,y.")
        return self._choice(group, names[0])

    def _choice(self, group: str, name: str) -> str:
        folder, slash, stem = name.removesuffix(".yaml").removesuffix(".yml").rpartition("/")
        known = self.options(f"{group}{slash}{folder}")
        found = next((c for c in (stem, stem.lower(), stem.lower().replace("-", "_")) if c in known), None)
        if found is None and "${" not in name:
            raise UserError(f"Unknown {group}={name}. {nearest(name, [folder + slash + c for c in known])}")
        return name if found is None else folder + slash + found

    def block(self, block: object, parent: str = "") -> Axes:
        """In a block a list is an axis, and so is text such as `range(8)` or `0,1,2`."""
        if not isinstance(block, dict):
            raise UserError(f"Each block of `grid` must map keys to values, not be {block!r}.")
        found: Axes = {}
        for name, value in block.items():
            key = f"{parent}{name}"
            if isinstance(value, dict):
                found |= self.block(value, f"{key}.")
            elif key.startswith("~"):
                found |= self.axes([self.spell(key if value is None else f"{key}={written(value)}")])
            elif value == []:
                raise _no_values(key)
            else:
                texts = (
                    [value] if isinstance(value, str) else map(written, value if isinstance(value, list) else [value])
                )
                lines = [line for text in texts for line in expand(self.spell(f"{key}={text}"))]
                found[self.axis(lines[0])] = lines
        return found

    def axis(self, line: str) -> str:
        """Of the overrides that have the same, the last counts."""
        override = read(line)
        adds = override.is_add() and override.key_or_group in LIST_GROUPS and self.selects(override)
        return line if adds else override.get_key_element().lstrip("+~")

    def axes(self, lines: list[str]) -> Axes:
        return {self.axis(line): expand(line) for line in lines}


def expand(line: str) -> list[str]:
    """An override for each value of a sweep."""
    override = read(line)
    if not override.is_sweep_override():
        return [line]
    if override.is_interval_sweep():
        raise UserError(f"{line} needs a sweeper that samples, such as hydra/sweeper=optuna.")
    if isinstance(override.value(), Glob):
        raise UserError(f"{line}: glob chooses among the files of a group, which {override.key_or_group} is not.")
    values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
    if not values:
        raise _no_values(override.key_or_group)
    return [f"{override.get_key_element()}={value}" for value in values]


def _no_values(key: str) -> UserError:
    return UserError(f"{key} is swept over no values. For one value that is an empty list, write [[]].")


def forced(line: str) -> str:
    return line if line.startswith("~") else f"++{line.lstrip('+')}"


def written(value: object) -> str:
    """A value in Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{written(inner)}" for key, inner in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    plain = re.fullmatch(r"[A-Za-z_][\w/.-]*", value, re.ASCII) and value.lower() not in _KEYWORDS
    return value if plain else QuotedString(value, Quote.single).with_quotes()


_KEYWORDS = ("null", "true", "false", "inf", "nan")


def _protect(key: str, text: str) -> str:
    if _QUOTED.fullmatch(text):
        return text
    if key in FOLDERS or (key in FILES and _is_file(text)):
        return written(text)
    if sweep := _SWEEP.fullmatch(text):
        return f"{sweep[1]}({_protect(key, sweep[2])})"
    if len(parts := _split(text)) > 1:
        return ",".join(_protect(key, part.strip()) for part in parts)
    if text.startswith("[") and text.endswith("]"):
        return f"[{text[1:-1].strip() and _protect(key, text[1:-1])}]"
    return text if text == "null" else written(text)


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # A long list of files is too long a name.
        return False


def _split(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    parts, depth, quote = [""], 0, ""
    for character in text:
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        depth += 0 if quote else (character in "([{") - (character in ")]}")
        if character == "," and not depth and not quote:
            parts.append("")
        else:
            parts[-1] += character
    return parts
