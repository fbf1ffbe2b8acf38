"""Resolve each job's `${…}`, at a cost that a thousand jobs can bear."""

import copy
import re
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from grokking.config import Node
from grokking.errors import UserError
from grokking.multirun.plugins.overrides import read


class Resolver:
    """Given Hydra's own config of the command, `${now:…}` is the same as there."""

    def __init__(self, master: DictConfig | None) -> None:
        self.cache = OmegaConf.get_cache(OmegaConf.create() if master is None else master)
        self.known: dict[str, Node] = {}
        self.alone = False  # Whether Hydra is to run the job without a sweeper.

    def resolve(self, tree: Node, settings: DictConfig, lines: list[str], number: int) -> Node:
        """`settings` is Hydra's node, and `lines` and `number` are the job's overrides and its place in the sweep."""
        texts = {key: text for key, value in tree.items() if "${" in (text := repr(value))}
        interpolations = " ".join(re.findall(r"\$\{[^'\"]*", " ".join(texts.values())))
        if re.search(r"\$\{\s*hydra\b", interpolations):
            config, state = OmegaConf.create(tree), HydraConfig.instance()
            launcher, running = config.hydra.launcher, state.cfg
            config.hydra = HydraConfig.get() if running else settings
            if not running:
                self._describe_job(config.hydra, launcher, lines, number)
            state.set_config(config)
            try:
                return self._resolve(config)
            finally:
                state.cfg = running
        if re.search(r"\$\{(?!lam:)[^{}]*[:$]", interpolations):
            return self._resolve(OmegaConf.create(tree))
        # Plain references depend only on the keys that they name, which most jobs of a sweep have in common.
        named = set(re.findall(r"\w+", interpolations)) | texts.keys()
        part = {key: value for key, value in tree.items() if key in named or "???" in repr(value)}
        if (text := repr(part)) not in self.known:
            self.known[text] = self._resolve(OmegaConf.create(part))
        return tree | copy.deepcopy(self.known[text])

    def _describe_job(self, settings: DictConfig, launcher: DictConfig, lines: list[str], number: int) -> None:
        """What Hydra would set if it ran the job itself."""
        OmegaConf.set_struct(settings, False)
        settings.launcher, settings.mode = launcher, "RUN" if self.alone else "MULTIRUN"
        settings.overrides.task = task = [line for line in lines if not read(line).is_hydra_override()]
        naming = settings.job.config.override_dirname
        named = sorted(line for line in task if read(line).key_or_group not in naming.exclude_keys)
        settings.job.override_dirname = naming.item_sep.join(named).replace("=", naming.kv_sep)
        settings.job.num, settings.job.id = number, str(number)
        folder = "${hydra.run.dir}" if self.alone else "${hydra.sweep.dir}/${hydra.sweep.subdir}"
        settings.runtime.cwd, settings.runtime.output_dir = str(Path.cwd()), f"${{grokking.absolute:{folder}}}"

    def _resolve(self, config: DictConfig) -> Node:
        OmegaConf.set_cache(config, self.cache)
        values = {
            key: {"launcher": _value(config, "hydra.launcher")} if key == "hydra" else _value(config, key)
            for key in map(str, config)
        }
        self.cache = OmegaConf.get_cache(config)
        return values


def _value(config: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(config, key, throw_on_missing=True)
        if OmegaConf.is_config(value):
            return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        key = error.full_key or key
        example = "FILE" if key.endswith("path") else "VALUE"
        raise UserError(f"{key} needs a value. Add {key}={example}.") from None
    except (OmegaConfBaseException, RecursionError) as error:
        if re.search("Recursive interpolation|RecursionError", repr(error)):
            raise UserError(f"{key} refers to itself. Note that Hydra's folders lie under out, unless set.") from None
        raise UserError(f"{getattr(error, 'full_key', None) or key}: {str(error).splitlines()[0]}") from None
    return value
