"""What `--help` and `--cfg job` print."""

import string
import textwrap
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from grokking.config import Role, keys_with
from grokking.config.built_in import CONF
from grokking.errors import UserError
from grokking.multirun.plugins.composer import Composed
from grokking.multirun.plugins.user_configs import ALL_GROUPS, choices
from grokking.tasks import formula

_ALSO = {"hydra/launcher": ["basic"], "hydra/sweeper": ["basic"]}


def help_text(folders: list[Path]) -> str:
    lines = [f"  {group:<22} {', '.join(choices(group, *folders) + _ALSO.get(group, []))}" for group in ALL_GROUPS]
    groups = "\n".join(textwrap.fill(line, 110, subsequent_indent=" " * 25) for line in lines)
    operations = textwrap.fill(", ".join(formula.NAMES), 85).replace("\n", "\n" + " " * 25)
    template = string.Template((CONF / "help.txt").read_text(encoding="utf-8"))
    return template.substitute(groups=groups, operations=operations).rstrip()


def jobs(composed: list[Composed], resolve: bool, package: str | None) -> str:
    """A YAML document for each job, where Hydra can show only one."""
    documents = []
    for job in composed:
        values = job.config.model_dump(exclude=set(keys_with(Role.DERIVED)))
        if not resolve:
            values |= {key: raw for key, raw in job.tree.items() if key in values and "${" in repr(raw)}
        if package in (None, "_global_"):
            documents.append(OmegaConf.to_yaml(values))
        elif (part := _select(values, str(package))) is not None:
            nested = isinstance(part, dict | list)
            documents.append(f"# @package {package}\n{OmegaConf.to_yaml(part)}" if nested else f"{part}\n")
    if not documents:
        raise UserError(f"--package {package} is in no job's config.")
    return "---\n".join(documents)


def _select(values: Any, path: str) -> Any:
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values
