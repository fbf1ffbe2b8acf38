"""The types and ranges of options, and the short errors that a bad value gets."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from grokking.errors import UserError, nearest

Node = dict[str, Any]  # A `_target_` and its options, or any other part of a config that has no schema.
Model = TypeVar("Model", bound=BaseModel)

MAX_P, MAX_STEPS, MAX_JOBS = 2000, 10**9, 100_000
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
Proportion = Annotated[Real, Field(ge=0, le=1)]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Width = Annotated[Whole, Field(ge=1, le=16384)]
Depth = Annotated[Whole, Field(ge=1, le=64)]
Samples = Annotated[Whole, Field(ge=1, le=1000)]
BatchSize = Annotated[Whole, Field(ge=1, le=2**20)]
ProbeBatchSize = Annotated[Whole, Field(ge=1, le=2**16)]
AnyCase = BeforeValidator(_lower)


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


def unknown_key(key: str, known: list[str]) -> UserError:
    if key.lower() in ("lambda", "λ"):
        return UserError(f"There is no key {key}. {LAMBDAS}")
    usual = {"weight_decay": "wd", "learning_rate": "lr", "epochs": "steps", "max_steps": "steps"}
    return UserError(f"Unknown key {key}. {nearest(usual.get(key, key), known)}")


def parse(schema: type[Model], values: Node, prefix: str = "") -> Model:
    """Coerce values to a schema's types, or raise one short error that names the key."""
    try:
        return schema.model_validate(values)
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
