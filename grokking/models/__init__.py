"""The built-in models. Each is an ordinary `nn.Module` from tokens [B, L] to logits [B, C]."""
