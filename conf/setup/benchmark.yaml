# @package _global_
# The decoder and protocol behind the published records (Lee et al. 2024).
defaults:
  - override /model: benchmark
  - override /optimizer: adam
  - _self_

tokens: [a, op, b, equals]
sampling: epochs
wd: 0
warmup: 10
steps: 100_000
eval_every: 10
probe_every: 500
grok_acc: 0.95
tail: 500
