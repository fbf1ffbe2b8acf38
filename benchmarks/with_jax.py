"""The same training steps in JAX: `jit`, `scan` and optax, with the last layer computed only where it is read."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from grokking.config import Config

Weights = dict[str, Any]
Attention = Callable[..., Array]


def _normal(key: Array, shapes: dict[str, tuple[int, int]]) -> Weights:
    keys = jax.random.split(key, len(shapes))
    return {
        name: jax.random.normal(k, shape) * shape[0] ** -0.5
        for k, (name, shape) in zip(keys, shapes.items(), strict=True)
    }


def _by_einsum(q: Array, k: Array, v: Array) -> Array:
    pattern = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5)
    return jnp.einsum("bhqk,bkhd->bqhd", pattern, v)


ATTENTIONS: list[Attention] = [_by_einsum, jax.nn.dot_product_attention]


def _in_heads(attention: Attention, heads: int, *qkv: Array) -> Array:
    """Every query sees every key, which is also true of a causal layer's last position."""
    return attention(*(part.reshape(*part.shape[:2], heads, -1) for part in qkv)).reshape(qkv[0].shape)


def _norm(x: Array, weights: tuple[Array, Array]) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5) * weights[0] + weights[1]


def encoder_weights(key: Array, p: int, width: int, hidden: int) -> Weights:
    square, scale = (width, width), (jnp.ones(width), jnp.zeros(width))
    shapes = dict.fromkeys("qkvo", square) | {"in": (width, hidden), "out": (hidden, width)}
    layer = {name: (w, jnp.zeros(w.shape[1])) for name, w in _normal(key, shapes).items()}
    rest = _normal(key, {"tokens": (p, width), "positions": (2, width), "head": (width, p)})
    return rest | {"layers": [layer | {"norm1": scale, "norm2": scale}] * 2, "norm": scale, "bias": jnp.zeros(p)}


def encoder(weights: Weights, tokens: Array, attend: Attention) -> Array:
    x = weights["tokens"][tokens] + weights["positions"]
    for kept, layer in zip((2, 1), weights["layers"], strict=True):
        linear = functools.partial(lambda layer, name, h: h @ layer[name][0] + layer[name][1], layer)
        h = _norm(x, layer["norm1"])
        x = x[:, :kept] + linear("o", attend(linear("q", h[:, :kept]), linear("k", h), linear("v", h)))
        x = x + linear("out", jax.nn.gelu(linear("in", _norm(x, layer["norm2"])), approximate=False))
    return _norm(x[:, 0], weights["norm"]) @ weights["head"] + weights["bias"]


def transformer_weights(key: Array, p: int, width: int, hidden: int) -> Weights:
    shapes = dict.fromkeys("qkvo", (width, width)) | {"in": (width, hidden), "out": (hidden, width)}
    shapes |= {"tokens": (p + 1, width), "positions": (3, width), "head": (width, p + 1)}
    return _normal(key, shapes) | {"b_in": jnp.zeros(hidden), "b_out": jnp.zeros(width)}


def transformer(w: Weights, tokens: Array, attend: Attention) -> Array:
    x = w["tokens"][tokens] + w["positions"]
    x = (x[:, -1:] + attend(x[:, -1:] @ w["q"], x @ w["k"], x @ w["v"]) @ w["o"])[:, 0]
    return (x + jax.nn.relu(x @ w["in"] + w["b_in"]) @ w["out"] + w["b_out"]) @ w["head"]


def trainer(
    config: Config, attention: Attention, tokens: Any, labels: Any, runs: int, steps: int
) -> Callable[[], None]:
    """A call takes so many steps of so many runs, under `vmap` if they are several."""
    initial, model = (encoder_weights, encoder) if config.setup == "geometry" else (transformer_weights, transformer)
    options, x, y = config.model, jnp.asarray(tokens), jnp.asarray(labels)
    attend = functools.partial(_in_heads, attention, options["heads"])
    clipping = [optax.clip_by_global_norm(config.clip)] if config.clip else []
    optimizer = optax.chain(*clipping, optax.adamw(config.lr, b2=0.98, weight_decay=config.wd))

    def loss(weights: Weights, key: Array) -> Array:
        batch = jax.random.randint(key, [config.batch_size], 0, len(x)) if config.batch_size else slice(None)
        return optax.softmax_cross_entropy_with_integer_labels(model(weights, x[batch], attend), y[batch]).mean()

    def begin(key: Array) -> tuple[Weights, Any, Array]:
        weights = initial(key, config.p, options["width"], options["hidden"])
        return weights, optimizer.init(weights), key

    def step(state: Any, _: None) -> tuple[Any, None]:
        weights, moments, key = state
        key, drawn = jax.random.split(key)
        update, moments = optimizer.update(jax.grad(loss)(weights, drawn), moments, weights)
        return (optax.apply_updates(weights, update), moments, key), None

    def train(state: Any) -> Any:
        return jax.lax.scan(step, state, length=steps)[0]

    state = jax.vmap(begin)(jax.random.split(jax.random.key(0), runs)) if runs > 1 else begin(jax.random.key(0))
    compiled = jax.jit(jax.vmap(train) if runs > 1 else train)

    def call() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state))

    return call
