"""The options of Lightning's Trainer that a job may set, by what they do to a run."""

from grokking.config.values import Node
from grokking.errors import UserError, nearest

# These only watch. The fused step takes the first three.
_WATCHING = ("profiler", "enable_progress_bar", "default_root_dir")
_WATCHING_PLAIN = ("enable_model_summary", "detect_anomaly", "log_every_n_steps")
# These can change the numbers, so they count in the identity.
_ACTING = (
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "precision",
    "deterministic",
    "benchmark",
    "plugins",
)
_OURS = {
    "steps": ("max_steps", "min_steps", "max_epochs", "min_epochs", "limit_train_batches", "fast_dev_run", "max_time"),
    "eval_every": ("val_check_interval", "check_val_every_n_epoch", "limit_val_batches", "num_sanity_val_steps"),
    "device": ("accelerator", "devices", "strategy", "num_nodes"),
    "logger": ("logger",),
    "callbacks": ("callbacks",),
    "checkpoint_seconds": ("enable_checkpointing",),
}


def check(options: Node) -> None:
    allowed = [*_WATCHING, *_WATCHING_PLAIN, *_ACTING]
    for name in (name for name in options if name not in allowed):
        if key := next((key for key, names in _OURS.items() if name in names), None):
            raise UserError(f"trainer.{name} is set from the key {key}. Use that instead.")
        raise UserError(f"trainer.{name} is no option here. {nearest(name, allowed)}")
    if not str(options.get("precision", "mixed")).endswith("mixed"):
        raise UserError("trainer.precision takes bf16-mixed or 16-mixed. For any other, use the key precision.")


def acting(options: Node) -> Node:
    return {name: value for name, value in options.items() if name in _ACTING}


def needing_plain_step(options: Node) -> list[str]:
    return [name for name in options if name not in _WATCHING]
