"""Probes and interventions as they are chosen in Python: by name, by name with options, or as instances."""

from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import OmegaConf

from grokking.callbacks import Intervention, Probe
from grokking.callbacks.hooks import check_hooks
from grokking.callbacks.probe import build_probe
from grokking.config import Node, built_in, targets
from grokking.errors import UserError, nearest
from grokking.training.trainee import build_intervention

Choice = str | Mapping[str, Node] | Probe | Intervention
Choices = Choice | Sequence[Choice]


def choose(group: str, choices: Choices | None, eval_every: int) -> dict[str, tuple[Node, Any]]:
    """Each one's config and instance, by its name."""
    base, found = Probe if group == "probe" else Intervention, {}
    for choice in choices if isinstance(choices, list | tuple) else [choices] * (choices is not None):
        if isinstance(choice, Probe | Intervention) and isinstance(choice, base):
            window = choice.window._asdict() if "window" in vars(choice) and isinstance(choice, Intervention) else {}
            named = {type(choice).__name__.lower(): (describe(choice) | window, choice)}
        elif isinstance(choice, str | Mapping):
            options = {choice: {}} if isinstance(choice, str) else choice
            named = {name: _from_file(group, name, given, eval_every) for name, given in options.items()}
        else:
            raise UserError(f"{group}= takes names, {{name: options}} or instances of {base.__name__}, not {choice!r}.")
        for name, (node, instance) in named.items():
            if name in found:
                raise UserError(f"{group}= lists {name} twice.")
            check_hooks(type(instance), base)
            instance.name = name if group == "probe" else f"{group}.{name}"
            found[name] = node, instance
    return found


def describe(instance: object, options: Mapping[str, object] | None = None) -> Node:
    """Its class and those of its options that a config can hold."""
    values = vars(instance) if options is None else options
    plain = {
        key: value for key, value in values.items() if isinstance(value, int | float | str | None) and key[0] != "_"
    }
    return plain | {"_target_": f"{type(instance).__module__}.{type(instance).__qualname__}"}


def _from_file(group: str, name: str, options: Node, eval_every: int) -> tuple[Node, Any]:
    known = {path.stem: path for path in (built_in.CONF / group).glob("*.yaml")}
    if name not in known:
        raise UserError(f"Unknown {group}={name}. {nearest(name, known)}")
    keys = {"eval_every": eval_every, "probe_every": eval_every, "fourier_count": "modes"}
    tree = OmegaConf.create({**keys, "node": OmegaConf.load(known[name])})
    node: Any = OmegaConf.to_container(tree.node, resolve=True)
    node = targets.complete(node | options, group, f"{group}.{name}")
    return node, build_probe(name, node) if group == "probe" else build_intervention(group, name, node)
