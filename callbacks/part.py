"""What probes and interventions share: options that no constructor has to take, and one way into a Trainer."""

import abc
import inspect
from typing import Any, ClassVar

import lightning as L

from grokking.config import Node, targets
from grokking.config.values import parse
from grokking.errors import UserError


class _TakesOptions(abc.ABCMeta):
    """Takes `every`, `start` and `end` off a call, so that Hydra's `instantiate` can build any node as it stands."""

    group: str

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        own = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
        taken = {key: options.pop(key) for key in targets.framework_options(cls.group) if key in options.keys() - own}
        part = super().__call__(*arguments, **options)
        part.made_with = arguments, options | taken
        if taken:
            part.take(parse(targets.framework_schema(cls.group), taken, f"{cls.__name__}.").model_dump())
        return part


class Part(L.Callback, metaclass=_TakesOptions):
    __slots__ = ("made_with",)  # Outside `vars`, which holds its state.
    made_with: tuple[tuple[Any, ...], Node]  # The arguments of the call that made it.
    group: ClassVar[str]

    def take(self, options: Node) -> None:
        """The options that all parts of its group have."""
        raise NotImplementedError

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        if not hasattr(pl_module, "population"):
            raise UserError(f"In your own Trainer, give {type(self).__name__} to Attach, as its {self.group}=.")
