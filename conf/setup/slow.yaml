# @package _global_
# Xu (2026), slow regime.
defaults:
  - geometry
  - override /model: deep_encoder
  - override /optimizer: slow_adamw
  - _self_

lr: 5.0e-5
wd: 0.1
steps: 800_000
eval_every: 1000
probe_every: 5000
onset_floor: 5
tail: 20_000
