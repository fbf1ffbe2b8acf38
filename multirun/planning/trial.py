"""Try a job's model before anything trains: whether it works, and whether it can take the fused step."""

from collections.abc import Callable
from typing import NamedTuple

import lightning as L
import torch
from torch import Tensor, nn
from torch.func import grad

from grokking import randomness
from grokking.backend.precision import float64
from grokking.config import Config, built_in, targets
from grokking.errors import UserError
from grokking.storage import nested
from grokking.tasks.task import Task, few_examples
from grokking.training import modules
from grokking.training.evaluator import Evaluator
from grokking.training.network import Network
from grokking.training.plain import build_optimizer
from grokking.training.trainee import Trainee

MAX_PARAMETERS = 200_000_000
MOST_FUSED = 50_000_000  # The fused step holds about ten copies of the weights.
_NEVER_CALLED = ("on_validation", "on_test", "on_predict", "on_sanity")


class Findings(NamedTuple):
    size: int
    unfused: str | None


def try_model(config: Config, task: Task) -> Findings:
    name, reason = config.model["_target_"], None
    if built_in.is_built_in(name):
        with torch.device("meta"):
            model = modules.build_model(config, task)
        size, reason = sum(weight.numel() for weight in model.parameters()), getattr(model, "unfused", None)
        if size > MAX_PARAMETERS:
            raise UserError(f"The model has {size:,} parameters; the limit is {MAX_PARAMETERS:,}.")
    else:
        try:
            size, reason = _try_own_model(config, task)
        except UserError:
            raise
        except Exception as error:
            shape = list(task.tokens[:2].shape)
            raise UserError(f"The model {name} fails on inputs of shape {shape}: {error!r}") from None
    return Findings(size, reason or (f"the model has {size:,} parameters" if size > MOST_FUSED else None))


def _try_own_model(config: Config, task: Task) -> Findings:
    name, dtype = config.model["_target_"], torch.float64 if config.precision == "fp64" else torch.float32
    tokens = task.padded(dtype)[0][:2]
    model, again = (modules.build_model(config, task).train() for _ in range(2))
    if not (size := sum(weight.numel() for weight in modules.trainable(model).values())):
        raise UserError(f"The model {name} has no parameters to train.")
    before = {key: value.clone() for key, value in modules.constants(model).items()}

    def forward(module: nn.Module) -> tuple[Tensor, bool]:
        with randomness.seeded_with(0), float64(config.precision == "fp64"):
            return module(tokens), randomness.drew_outside_torch(0)

    logits, drew = forward(model)
    wanted = [2, *tokens.shape[1:] * (task.kind == "sequence"), task.classes]
    found = list(logits.shape) if isinstance(logits, Tensor) else []
    fits = found[:-1] == wanted[:-1] and found[-1] >= task.classes
    if not (found in (wanted, [2] * (task.classes == 1)) and found if task.kind == "real" else fits):
        given = found or type(logits).__name__
        raise UserError(f"The model {name} must return logits of shape {wanted} for 2 examples, not {given}.")
    if not torch.allclose(logits, forward(again)[0], equal_nan=True):
        raise UserError(
            f"The model {name} differs when it is built twice with one seed. Draw from torch, numpy.random or "
            "random, or seed your own generator from one of them."
        )
    changes_itself = _changes_itself(lambda: modules.build_model(config, task).train(), lambda m: forward(m)[0], name)
    if changed := [
        key for key, value in modules.constants(model).items() if key not in before or not value.equal(before[key])
    ]:
        return Findings(size, f"the model changes its buffer {changed[0]} as it trains")
    if any(weight.is_complex() for weight in model.parameters()):
        return Findings(size, "the model has complex weights")
    if drew:
        return Findings(size, "the model draws from NumPy or `random` as it runs")
    if changes_itself:
        return Findings(size, "the model changes its attributes as it trains")
    logits.sin().sum().backward()
    return Findings(size, _gradient_differs(Network(model, task.p), tokens))


def _changes_itself(build: Callable[[], nn.Module], forward: Callable[[nn.Module], Tensor], name: str) -> bool:
    """Whether a pass leaves a trace in the model. It is refused if a checkpoint would lose that."""
    model = build()
    is_picklable = modules.fingerprint(model) == modules.fingerprint(model)
    look = modules.fingerprint if is_picklable else lambda each: repr(modules.attributes(each))
    built = look(model)
    forward(model)
    if look(model) == built:
        return False
    resumed, tensors = build(), dict[str, Tensor]()
    stored = nested.unpack(nested.pack(modules.attributes(model), tensors), tensors)
    modules.load(resumed, modules.constants(model))
    modules.set_attributes(resumed, stored, torch.device("cpu"))
    if not torch.allclose(forward(resumed), forward(model), equal_nan=True):
        raise UserError(
            f"The model {name} changes state that cannot be checkpointed. Keep it in buffers, or in attributes that "
            "are tensors, numbers, lists or generators."
        )
    return True


def _gradient_differs(network: Network, tokens: Tensor) -> str | None:
    """Compares the fused step's gradient with the one that `backward` has left in the model."""
    params, expected = (network.layout.flat(of(network.model)) for of in (modules.trainable, modules.gradients))
    try:
        with randomness.seeded_with(0):
            found = grad(lambda at: network.logits(at, tokens, training=True).sin().sum())(params)
    except Exception as error:
        cause = "a custom autograd function" if "autograd.Function" in str(error) else str(error).splitlines()[0][:100]
        return f"torch.func cannot differentiate the model ({cause})"
    if (found - expected).norm() > 1e-3 * expected.norm():
        return "torch.func gives the model another gradient than `backward`, as hooks, references and some draws do"
    return None


def try_loss(run: Trainee) -> None:
    """And the task's own metrics, on a few examples of each split."""
    loss = run.loss
    if run.task.metrics:
        run.use(few_examples(run.task))
        try:
            with torch.no_grad():
                Evaluator(run.network, loss, functional=False).evaluate([run], run.params[None])
        except Exception as error:
            raise UserError(
                f"The task's metrics must each give one number from (outputs, targets): {error!r}"
            ) from None


def try_plain_parts(run: Trainee) -> None:
    """The optimiser and the Lightning callbacks, which only the plain step builds."""
    try:
        if run.optimizer is None:
            build_optimizer(run)
        callbacks = {name: targets.build(node, "callbacks") for name, node in run.config.callbacks.items()}
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The optimiser or a callback cannot be built: {error}") from None
    for name, callback in callbacks.items():
        if not isinstance(callback, L.Callback):
            raise UserError(f"callbacks.{name} must be a Lightning Callback.")
        if any(kind.__name__.endswith("WeightAveraging") for kind in type(callback).__mro__):
            raise UserError(
                f"callbacks.{name} uses its average only in validation and after training, so no record would show "
                "it. Average the weights in an intervention or a probe."
            )
        hooks = [hook for hook in vars(L.Callback) if hook.startswith("on_") or hook in ("setup", "teardown")]
        defined = [hook for hook in hooks if getattr(type(callback), hook) is not getattr(L.Callback, hook)]
        if all(hook.startswith(_NEVER_CALLED) for hook in defined):
            raise UserError(
                f"callbacks.{name} has no hook of Lightning's training loop, so it would do nothing. There is no "
                "validation loop: an epoch is eval_every steps, and ends with a record."
            )
