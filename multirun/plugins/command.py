"""What happens to a command line before Hydra has it, and to Hydra's errors after."""

import argparse
import contextlib
import logging
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from hydra._internal.utils import get_args_parser
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from grokking.backend.garbage import importing_libraries
from grokking.config import targets
from grokking.errors import UserError
from grokking.multirun.execution import objective, startup
from grokking.multirun.plugins import show
from grokking.multirun.plugins.compose import Survey, survey
from grokking.multirun.plugins.composer import needs_force
from grokking.multirun.plugins.launcher import Fused
from grokking.multirun.plugins.overrides import forced, read
from grokking.multirun.plugins.session import Ended, Session
from grokking.multirun.plugins.sweeper import Grid

Application = Callable[[], Callable[[], object]]  # Makes the `@hydra.main` function.


def run(application: Application, arguments: list[str], sweeps: list[Any] | None = None) -> int:
    """How each batch ended is added to `sweeps`."""
    try:
        options = _parse(arguments)
    except SystemExit:  # --version
        return 0
    path, folder = (name and Path(name).expanduser() for name in (options.config_path, options.config_dir))
    session = Session(options.config_name or "config", path, folder, sweeps=[] if sweeps is None else sweeps)
    if options.help:
        print(show.help_text(session.folders))
        return 0
    flags = [f"--config-name={session.config_name}"]
    with session.open():
        if options.shell_completion or options.hydra_help:
            flags += ["--shell-completion" if options.shell_completion else "--hydra-help", *options.overrides]
            return _hydra(application, flags)
        found = survey(session, options.overrides, options.multirun)
        if options.cfg in ("job", "all"):
            _check(found, training=False)
        if options.cfg == "job":
            print(show.jobs(found.jobs, options.resolve, options.package), end="")
            return 0
        if options.cfg or options.info:
            flags += [f"--cfg={options.cfg}" if options.cfg else f"--info={options.info}"]
            flags += ["--resolve"] * options.resolve + [f"--package={options.package}"] * bool(options.package)
            return _hydra(application, [*flags, *_lenient(found.jobs[0].lines, found)])

        if found.request.launcher.get("workers", 0) != 0:
            startup.warm_up()
        # Finished runs can be shown from an `out` that is read-only, but only by a fused sweep, which writes last.
        alone = (writable := _is_writable(found.folder)) and found.alone
        ours = found.master.fused and found.master.gridded
        if not writable and not (ours and found.folder == Path(found.request.configs[0].out).expanduser()):
            raise UserError(f"{found.folder} cannot be written to.")
        _check(found, training=True, thorough=alone or not ours)
        with _showing_log(found.master.settings["sweeper"]["_target_"]):
            status = _hydra(application, [*flags, *["--multirun"] * (not alone), *_lenient(found.lines, found)])
        return max(status, session.status)


def _parse(arguments: list[str]) -> argparse.Namespace:
    """Hydra's flags, anywhere on the line."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")

    with _lazy_help():
        parser = get_args_parser()
    parser.error = refuse  # type: ignore[method-assign]
    options = parser.parse_intermixed_args(arguments)
    if (options.resolve or options.package) and not options.cfg:
        refuse("--resolve and --package go with --cfg")
    if (options.cfg and options.info) or (options.run and options.multirun):
        refuse("--cfg and --info exclude each other, and so do --run and --multirun")
    if options.experimental_rerun:
        refuse("--experimental-rerun is not needed: the same command goes on where it stopped")
    return options


def _lazy_help() -> contextlib.AbstractContextManager[object]:
    """Python 3.14 refuses a help text of Hydra's, which is not a string."""
    return mock.patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True)


def _check(found: Survey, training: bool, thorough: bool = True) -> None:
    """The checks that need torch. A fused grid is not `thorough` here, as it does them itself before it writes."""
    request, settings = found.request, found.master.settings["sweeper"]
    maximise = objective.maximises(settings)
    if not training:  # A config can be looked at before the file that it branches from has been written.
        request.configs = [c if Path(c.branch or "").exists() else c.replace(branch=None) for c in request.configs]
    with importing_libraries():
        from grokking.multirun.planning.jobs import complete

        complete(request.configs[0])  # Most mistakes show here, before the slowest imports.
        from grokking.multirun.execution import launcher
    if not training:  # It may be meant for another machine, so this one's devices and Slurm do not count.
        from grokking.multirun.planning.plan import plan
        from grokking.multirun.tracking import feed

        targets.complete(request.launcher, "launcher", "hydra.launcher")
        feed.check(plan(request.configs))
    elif thorough:
        launcher.check(request)
    objective.check(request, maximise, compared=not found.master.gridded or bool(request.configs[0].score_seeds))


def _lenient(lines: list[str], found: Survey) -> list[str]:
    """The overrides, with `++` on those that we have accepted and Hydra would not."""
    bases = {id(job.base): job.base for job in found.jobs}.values()

    def is_refused(line: str) -> bool:
        if line in found.selections:
            return False
        seen_by = [*bases, *[found.master] * (not read(line).is_sweep_override())]
        return any(needs_force(line, base) for base in seen_by)

    return [forced(line) if is_refused(line) else line for line in lines]


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _hydra(application: Application, arguments: list[str]) -> int:
    _register(Fused, Grid)
    environment = {"HYDRA_FULL_ERROR": "1"}  # Hydra then raises, rather than printing and leaving.
    if "COMP_LINE" in os.environ:
        environment["COMP_LINE"] = re.sub(r"^.*? -m grokking\.train\b", "grokking-train", os.environ["COMP_LINE"])
    before, sys.argv = sys.argv, ["grokking-train", *arguments]
    try:
        with env_override(environment), _lazy_help():
            application()()
    except Ended as ended:
        (outcome,) = ended.args
        if isinstance(outcome, UserError):
            raise outcome from None
        return int(outcome)
    except SystemExit as done:  # Hydra leaves after printing its help.
        if done.code:
            raise
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(" ".join(f"{error} {error.__cause__ or ''}".split())) from None
    finally:
        sys.argv = before
    return 0


def _register(*plugins: Any) -> None:
    """Hydra takes a launcher or sweeper only from the namespace `hydra_plugins`, so give ours a module there."""
    registry = Plugins.instance()
    sys.modules.setdefault("hydra_plugins", types.ModuleType("hydra_plugins")).__dict__.setdefault("__path__", [])
    module = sys.modules.setdefault("hydra_plugins.grokking", types.ModuleType("hydra_plugins.grokking"))
    for plugin in plugins:
        plugin.__module__ = module.__name__
        setattr(module, plugin.__name__, plugin)
        registry.register(plugin)


@contextlib.contextmanager
def _showing_log(sweeper: str) -> Iterator[None]:
    """Hydra's logging is off, but a sweeper such as Optuna's logs the best parameters."""
    logger, handler = logging.getLogger(".".join(sweeper.split(".")[:2])), logging.StreamHandler(sys.stdout)
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]
