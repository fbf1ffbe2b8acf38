"""Stage a user's config folder for Hydra, mending or refusing what Hydra would silently get wrong."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from grokking.config import GROUPS, NAMED_GROUPS
from grokking.errors import UserError

BUILT_IN = Path(str(files("grokking.conf")))
ALL_GROUPS = (*GROUPS, "hydra/launcher")


def choices(group: str, *folders: Path) -> list[str]:
    return sorted({path.stem for folder in (BUILT_IN, *folders) for path in (folder / group).glob("*.yaml")})


def stage(source: Path, target: Path) -> dict[Path, UserError]:
    """Copy the groups' files to `target`. Returns the errors of those that cannot be read, by their copy."""
    if not source.is_dir():
        raise UserError(f"--config-dir {source} is not a folder.")
    if (source / "config.yaml").exists() and source.resolve() != BUILT_IN.resolve():
        raise UserError(f"{source / 'config.yaml'} would be ignored. Move it to {source / 'experiment'}/NAME.yaml.")
    broken = {}
    for group in ALL_GROUPS:
        (target / group).mkdir(parents=True)
        for path in sorted((source / group).glob("[!.]*.y*ml")):
            copy = target / group / f"{path.stem}.yaml"
            if path.stem in choices(group) and not path.samefile(BUILT_IN / group / copy.name):
                raise UserError(f"{path} has the name of a built-in {group}, and would be ignored. Rename it.")
            if copy.exists():
                raise UserError(f"{path} and {path.with_suffix('.yaml')} have the same name. Keep one.")
            try:
                copy.write_text(_with_package(path, group), encoding="utf-8")
            except UserError as error:
                shutil.copy(path, copy)
                broken[copy] = error
    return broken


def _with_package(path: Path, group: str) -> str:
    """The file's text, under the `@package` line that puts its keys where they are meant to go."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = OmegaConf.to_container(OmegaConf.create(text))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict) or not content:
        raise UserError(f"{path} must hold keys and values.")
    if octal := re.search(r"(?m)^[^#\n]*?[:\[,-]\s*(0\d+)\s*(?:[,\]}#]|$)", text):
        raise UserError(f"{path}: YAML may read {octal[1]} as an octal number. Drop the leading zero.")
    if header := re.search(r"(?m)^\s*#\s*@package\s+(\S+)", text):
        package = header[1]
    elif group in ("experiment", "setup"):
        package = "_global_"
    elif group in NAMED_GROUPS and "_target_" in content:
        package = f"{group}.{path.stem}"
    else:
        return text
    return f"# @package {package}\n{text}"
