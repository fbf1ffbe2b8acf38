# @package _global_
# Power et al. (2022), with the weight decay of most of their experiments.
defaults:
  - override /model: power
  - _self_

tokens: [eos, a, op, b, equals]
sampling: epochs
warmup: 10
steps: 100_000
