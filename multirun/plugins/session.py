"""One command's use of Hydra, kept apart from that of the program that calls us."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase

from grokking.errors import UserError
from grokking.multirun.plugins import user_configs
from grokking.storage import source_code


class Ended(BaseException):
    """Carries a `UserError` or an exit status out through Hydra, which would print a traceback for an `Exception`."""


@dataclass
class Session:
    """What a command shares with the plugins, which Hydra builds."""

    config_name: str = "config"
    config_path: Path | None = None  # Searched before the built-in configs,
    config_dir: Path | None = None  # and after them.
    status: int = 0
    sweeps: list[Any] = field(default_factory=list)  # How each batch that this process launched has ended.
    checked: set[str] = field(default_factory=set)  # The keys that are known to have an effect on some job.
    optional: set[str] = field(default_factory=set)  # Options that go to different `_target_`s in different jobs.
    composed: dict[tuple[str, ...], Any] = field(default_factory=dict)
    listed: dict[object, list[str]] = field(default_factory=dict)  # What each group holds.

    @property
    def folders(self) -> list[Path]:
        return [folder for folder in (self.config_path, self.config_dir) if folder]

    @property
    def own_config(self) -> str | None:
        """The name of the primary config, if it is the user's."""
        return self.config_name if self.config_path or self.config_name != "config" else None

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        for flag, folder in (("--config-path", self.config_path), ("--config-dir", self.config_dir)):
            if folder and not folder.is_dir():
                raise UserError(f"{flag} {folder} is not a folder.")
        if self.config_dir:
            user_configs.check_names(self.config_dir)
        make_importable(self.folders)
        source_code.refresh()
        for plugin in (UserFolders, user_configs.UserConfigs):
            Plugins.instance().register(plugin)
        root, own = logging.getLogger(), (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
        before = Singleton._instances, root.level, list(root.handlers)
        Singleton._instances = {kind: one for kind, one in Singleton._instances.items() if kind not in own}
        _open.append(self)
        try:
            yield
        finally:
            _open.pop()
            instances, level, root.handlers = before
            instances[Plugins] = Singleton._instances[Plugins]  # A launcher may have scanned them anew.
            Singleton._instances = instances
            root.setLevel(level)


_open: list[Session] = []


def current() -> Session | None:
    """There is none in another launcher's worker process."""
    return _open[-1] if _open else None


def required(group: str) -> Session:
    if session := current():
        return session
    raise UserError(f"grokking's {group} runs only grokking's jobs. In your own application, set {group}=basic.")


_added: set[str] = set()


def make_importable(folders: Iterable[Path]) -> None:
    """After the libraries, but before the folders of earlier commands, which stored runs may still need."""
    paths = [str(folder.resolve()) for folder in folders]
    _added.update(path for path in paths if path not in sys.path)
    earlier = [path for path in sys.path if path in _added and path not in paths]
    sys.path[:] = dict.fromkeys([*(path for path in sys.path if path not in earlier), *paths, *earlier])


@contextlib.contextmanager
def ending_on_refusal() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise Ended(error) from None


class UserFolders(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        session, scheme = current() or Session(), user_configs.UserConfigs.scheme()
        if session.config_path:
            search_path.prepend("--config-path", f"{scheme}://{session.config_path.resolve()}", anchor="main")
        if session.config_dir:
            search_path.append("--config-dir", f"{scheme}://{session.config_dir.resolve()}")
