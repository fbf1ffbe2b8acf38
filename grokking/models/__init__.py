"""The built-in models. Each is an ordinary `nn.Module` from tokens [B, L] to logits [B, C].

`forward` is a model's definition, and calls every submodule, so hooks work. `fast_forward` is the same function
by the route of `shortcuts.py`, which `sites` takes too.
"""
