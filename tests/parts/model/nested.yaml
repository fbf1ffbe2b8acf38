_target_: faulty.Awkward
kind: plain
act:
  _target_: torch.nn.LeakyReLU
  negative_slope: 0.5
