"""The built-in models. Each is an ordinary `nn.Module` from inputs [B, …] to outputs [B, C], or [B, L, C].

`forward` is a model's definition, and calls every submodule, so hooks work. `fast_forward` is the same function
by the route of `shortcuts.py`, which `sites` takes too, where the options allow.
"""
