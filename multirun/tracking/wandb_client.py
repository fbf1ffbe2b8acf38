"""Starting and finishing W&B runs without prompts, endless waits or quiet losses. Importing this imports no W&B."""

import json
import os
import shlex
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from grokking.multirun.tracking.channel import brief

INIT_SECONDS, FINISH_SECONDS = 15.0, 30.0
RETRY_SECONDS = 300.0  # After a failure, before the server is tried again.
_LEAN: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "disable_git": True,
    "symlink": False,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    # Under `wandb agent`, these would give every run the trial's id and parameters.
    "sweep_id": None,
    "sweep_param_path": None,
}
_starting = threading.Lock()


class DeletedError(Exception):
    """The run was deleted on the server, which never takes its id again."""


def choose_mode(asked: str) -> str:
    """`online`, `offline` or `disabled`. Never prompts, and never touches the network."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    mode = wandb.setup().settings.mode if asked == "auto" else asked
    if mode in ("offline", "dryrun", "disabled"):
        return "disabled" if mode == "disabled" else "offline"
    return "online" if wandb.login(prompt=False, verify=False) else "offline"


def awaits_upload(folder: Path) -> bool:
    """Whether an offline run's folder is there, and `wandb sync` has not sent it."""
    return any(not path.with_suffix(".wandb.synced").exists() for path in folder.glob("*.wandb"))


def upload_hint(root: Path) -> str | None:
    if any(map(awaits_upload, (root / "wandb").glob("offline-run-*"))):
        return f"W&B logged offline. To upload: wandb sync {shlex.quote(str(root / 'wandb'))}/offline-run-*"
    return None


def last_step(run: Any) -> int:
    """Of the last row that the server has."""
    if not run.resumed:
        return -1
    run.log({}, step=0, commit=False)  # This adds no row, but `step` is 0 until something has been logged.
    return int(run.step) - 1


class Client:
    """Goes offline for a while whenever the server fails.

    While any client is entered, W&B's session has our settings: to pass them with each run would cost 3 ms.
    """

    _entered: ClassVar[int] = 0
    _users_settings: ClassVar[dict[str, Any]] = {}

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say, self.down_until = say, 0.0

    def __enter__(self) -> Self:
        with _starting:
            if not Client._entered:
                Client._users_settings = _swap_settings(_LEAN)
            Client._entered += 1
        return self

    def __exit__(self, *_: object) -> None:
        with _starting:
            Client._entered -= 1
            if not Client._entered:
                _swap_settings(Client._users_settings)

    def is_up(self) -> bool:
        return time.monotonic() >= self.down_until

    def start(self, mode: str, config: dict[str, Any], run_id: str, offline_id: str, **settings: Any) -> Any:
        """`settings` are W&B's. Online, an existing run is resumed."""
        import wandb

        def init(**more: Any) -> Any:
            chosen = {key: value for key, value in (settings | more).items() if value is not None}
            return wandb.init(config=config, reinit="create_new", settings=chosen)

        with _starting:
            if mode == "online" and self.is_up():
                try:
                    waits = {"init_timeout": INIT_SECONDS, "finish_timeout": FINISH_SECONDS}
                    return init(mode="online", run_id=run_id, resume="allow", finish_timeout_raises=True, **waits)
                except Exception as error:
                    wandb.setup().assert_service().inform_finish(run_id)  # Or the id stays in use.
                    if "created and deleted" in str(error):
                        raise DeletedError from None
                    self.down_until = time.monotonic() + RETRY_SECONDS
                    self.say(f"W&B did not start a run, so logging goes on offline: {brief(error)}.")
            return init(mode="offline", run_id=offline_id)

    def finish(self, run: Any, exit_code: int = 0) -> None:
        """Raises unless the server took everything."""
        try:
            run.finish(exit_code)
            if run.settings.mode == "online" and (refusal := _refusal(Path(run.settings.log_internal))):
                raise ConnectionError(f"W&B refused a run's records ({refusal})")
        except (TimeoutError, ConnectionError):
            self.down_until = time.monotonic() + RETRY_SECONDS
            raise


def _swap_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Returns those that the session had."""
    import wandb

    settings = wandb.setup().settings
    before = {key: getattr(settings, key) for key in values}
    for key, value in values.items():
        setattr(settings, key, value)
    return before


def _refusal(log: Path) -> str | None:
    """When the server refuses records, `finish` returns as usual, and only the run's log tells."""
    for line in log.read_text(encoding="utf-8", errors="replace").splitlines():
        if "filestream: fatal error" in line:
            return str(json.loads(line)["msg"]).removeprefix("filestream: fatal error: ")
    return None
