"""The built-in models. Each is an ordinary `nn.Module` from tokens [B, L] to logits [B, C]."""

from grokking.errors import UserError


def head_width(width: int, heads: int) -> int:
    if width % heads:
        raise UserError(f"model.width={width} must be a multiple of model.heads={heads}.")
    return width // heads
