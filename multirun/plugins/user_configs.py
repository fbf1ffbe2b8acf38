"""A source of configs for a user's folder, which mends or refuses what Hydra would silently get wrong."""

import re
from pathlib import Path

import yaml
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from grokking.config import GROUPS, NAMED_GROUPS, Config
from grokking.config.built_in import CONF
from grokking.errors import UserError

ALL_GROUPS = (*GROUPS, "hydra/launcher", "hydra/sweeper")
LIST_GROUPS = (*NAMED_GROUPS, "logger")
_SUFFIXES = (".yaml", ".yml")


def choices(group: str, *folders: Path) -> list[str]:
    """The names of a group's files, built in or in these folders."""
    return sorted({path.stem for folder in (CONF, *folders) for path in _files(folder / group)})


def check_names(folder: Path) -> None:
    """Refuse the files that a built-in one would hide."""
    if folder.resolve() == CONF.resolve():
        return
    if (folder / "config.yaml").exists():
        raise UserError(f"{folder / 'config.yaml'} would be ignored. Rename it, and select it with --config-name.")
    for group in ALL_GROUPS:
        for path in _files(folder / group):
            if path.stem in choices(group):
                raise UserError(f"{path} has the name of a built-in {group}, and would be ignored. Rename it.")


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix in _SUFFIXES)


class UserConfigs(ConfigSource):
    """Like `file://`, but it reads `.yml` and byte-order marks, and a file needs no `@package` line."""

    @staticmethod
    def scheme() -> str:
        return "grokking"

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        """A folder that happens to be called `out` or `table` must not turn that key into a group."""
        is_value = config_path in Config.model_fields and config_path not in GROUPS
        return not is_value and Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return bool(self._find(config_path))

    def load_config(self, config_path: str) -> ConfigResult:
        path, *others = self._find(config_path)
        if others:
            raise UserError(f"{path} and {others[0]} have the same name. Keep one.")
        text, content = _read(path)
        group = config_path.partition("/")[0]
        if header := re.search(r"(?m)^\s*#\s*@package\s+(\S+)", text):
            package = header[1]
        elif group in ("experiment", "setup"):
            package = "_global_"
        else:
            package = f"{group}.{path.stem}" if group in LIST_GROUPS and "_target_" in content else None
        return ConfigResult(self.provider, self.full_path(), content, {"package": package})

    def _find(self, config_path: str) -> list[Path]:
        name = config_path.removesuffix(".yaml").removesuffix(".yml")
        return [path for suffix in _SUFFIXES if (path := Path(self.path, name + suffix)).is_file()]

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        folder = Path(self.path, config_path)
        configs = {path.stem for path in _files(folder)}
        groups = {path.name for path in folder.glob("[!._]*") if path.is_dir()}
        return sorted({ObjectType.CONFIG: configs, ObjectType.GROUP: groups, None: configs | groups}[results_filter])


def _read(path: Path) -> tuple[str, DictConfig]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = OmegaConf.create(text)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError, AssertionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, DictConfig) or not content:
        raise UserError(f"{path} must hold keys and values.")
    if octal := re.search(r"(?m)^[^#\n]*?(?::\s+|[\[,]\s*|(?<!\S)-\s*)(0\d+)\s*(?:[,\]}#]|$)", text):
        raise UserError(f"{path}: YAML may read {octal[1]} as an octal number. Drop the leading zero.")
    return text, content
