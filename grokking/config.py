"""The keys of a run, with their types and ranges. Nothing here imports torch, so errors come at once."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from grokking import formula
from grokking.errors import UserError, nearest

Config = dict[str, Any]

MAX_P, MAX_STEPS, MAX_JOBS = 2000, 10**9, 100_000
# Groups whose members are listed by name, each with its own options.
NAMED_GROUPS = ("probe", "intervention", "curriculum", "analysis")
GROUPS = ("setup", "model", "optimizer", "experiment", "logger", *NAMED_GROUPS)
LAMBDAS = (
    "The geometry paper's λ is weight decay: set wd. The Fourier study's λ weighs a penalty: set lam, "
    "with a penalty such as intervention=fourier."
)


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Whole = Annotated[int, BeforeValidator(_not_bool)]
Real = Annotated[float, BeforeValidator(_not_bool), Field(allow_inf_nan=False)]
Count = Annotated[Whole, Field(ge=1, le=MAX_STEPS)]
StepNumber = Annotated[Whole, Field(ge=0, le=MAX_STEPS)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Positive = Annotated[Real, Field(gt=0, le=1e30)]
NonNegative = Annotated[Real, Field(ge=0, le=1e30)]
Share = Annotated[Real, Field(ge=0, le=1)]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Width = Annotated[Whole, Field(ge=1, le=16384)]
Depth = Annotated[Whole, Field(ge=1, le=64)]
Samples = Annotated[Whole, Field(ge=1, le=1000)]
BatchSize = Annotated[Whole, Field(ge=1, le=2**20)]
AnyCase = BeforeValidator(_lower)


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class Within(Keys):
    """Marks the small-modulus run of a transfer: the modulus whose split it keeps to, and its length."""

    p: Annotated[Whole, Field(ge=2, le=MAX_P)]
    steps: Count


class Parity(Keys):
    """The answer is the parity of the first `size` of `bits` random bits."""

    bits: Annotated[Whole, Field(ge=2, le=62)]
    size: Count
    examples: Annotated[Whole, Field(ge=2, le=10**6)]


class Logger(Keys):
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$", coerce_numbers_to_str=True)]
    entity: str | None
    group: Annotated[str, Field(max_length=128, coerce_numbers_to_str=True)] | None
    mode: Literal["auto", "online", "offline"]


class Schema(Keys):
    setup: str
    op: Any
    table: str | None
    p: Annotated[Whole, Field(ge=2, le=MAX_P)]
    train_frac: Annotated[Real, Field(gt=0, lt=1)]
    skip_zero: bool | None
    tokens: list[Literal["a", "b", "op", "equals", "eos"]]
    within: Within | None
    parity: Parity | None
    label_noise: Share
    seed: Seed
    data_seed: Seed | None
    init_scale: Positive
    branch: str | None
    batch_size: BatchSize | None
    sampling: Annotated[Literal["replacement", "epochs"], AnyCase]
    lr: Positive
    wd: NonNegative
    lam: NonNegative | None
    clip: Positive | None
    warmup: StepNumber
    loss: Annotated[Literal["plain", "stable"], AnyCase]
    steps: StepNumber
    eval_every: Count
    probe_every: Count
    grok_acc: Annotated[Real, Field(gt=0, le=1)]
    onset_floor: NonNegative
    early_stop: bool
    tail: StepNumber
    model: Config
    optimizer: Config
    probe: dict[str, Config]
    intervention: dict[str, Config]
    curriculum: dict[str, Config]
    analysis: dict[str, Config]
    device: Annotated[str, AnyCase, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
    precision: Annotated[Literal["auto", "fp32", "tf32", "bf16"], AnyCase]
    compile: bool | None
    logger: Logger | None
    out: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
    checkpoint_seconds: NonNegative
    score_seeds: list[Seed]
    stale: Annotated[Literal["retrain", "keep"], AnyCase]


def operations(config: Config) -> list[str]:
    return config["op"] if isinstance(config["op"], list) else [config["op"]]


def fixed_size(op: str) -> int | None:
    """The number of symbols, for the operations that do not take it from p."""
    if op in formula.PERMUTATIONS:
        return math.factorial(formula.PERMUTATIONS[op][0])
    return 2 if op == formula.PARITY else None


def data_seed(config: Config) -> int:
    return int(config["seed"] if config["data_seed"] is None else config["data_seed"])


def unknown_key(key: str, known: list[str]) -> UserError:
    if key.lower() in ("lambda", "λ"):
        return UserError(f"There is no key {key}. {LAMBDAS}")
    usual = {"weight_decay": "wd", "learning_rate": "lr", "epochs": "steps", "max_steps": "steps"}
    return UserError(f"Unknown key {key}. {nearest(usual.get(key, key), known)}")


def parse(schema: type[BaseModel], values: Config, prefix: str = "") -> Config:
    """Coerce values to a schema's types, or raise one short error that names the key."""
    try:
        return schema.model_validate(values).model_dump()
    except ValidationError as error:
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key, value = prefix + ".".join(map(str, first["loc"])), first["input"]
    match first["type"]:
        case "extra_forbidden":
            raise unknown_key(key, [prefix + name for name in schema.model_fields])
        case "missing":
            raise UserError(f"{key} needs a value.")
        case "literal_error":
            choices = first["ctx"]["expected"].replace("'", "").replace(" or ", ", ").split(", ")
            raise UserError(f"{key}={value} is not a choice. {nearest(value, choices)}")
    reason = first["msg"].removeprefix("Input ").removeprefix("String ").removeprefix("Value error, ")
    raise UserError(f"{key}={'null' if value is None else value} is impossible: it {reason}.")


def validate(values: Config) -> Config:
    """Check the top-level keys, and settle the values that depend on others."""
    config = parse(Schema, values)
    names = [" ".join(str(name).lower().split()) for name in operations(config)]
    if not names or len(set(map(formula.canonical, names))) < len(names):
        raise UserError(f"op={config['op']} must list one operation or more, each once.")
    config["op"] = names if len(names) > 1 else names[0]
    tokens = config["tokens"]
    if len(set(tokens)) < len(tokens) or not {"a", "b"} <= set(tokens):
        raise UserError(f"tokens={tokens} must hold a and b, and no token twice.")
    if len(names) > 1 and "op" not in tokens:
        raise UserError(f"op={names} puts several operations in one model, which needs setup=multi_op.")
    if config["data_seed"] == config["seed"]:
        config["data_seed"] = None
    if config["batch_size"] is None:
        config["sampling"] = "replacement"
    if (formula.PARITY in names) != bool(config["parity"]) or (config["parity"] and len(names) > 1):
        raise UserError("op=parity and setup=parity go together, with no other operation.")
    if config["parity"] and config["parity"]["size"] > config["parity"]["bits"]:
        raise UserError("parity.size cannot be larger than parity.bits.")
    if sizes := {fixed_size(name) for name in names} - {None}:
        if len(sizes) > 1 or not all(map(fixed_size, names)):
            raise UserError(f"op={names} mixes operations on different sets of symbols.")
        config["p"], config["skip_zero"] = sizes.pop(), False
    if config["skip_zero"] is None:
        config["skip_zero"] = names == ["mul"] and not config["table"]
    return config
