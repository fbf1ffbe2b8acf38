# @package _global_
# How soon does plain AdamW grok once lr and wd are tuned?
defaults:
  - override /setup: fourier
  - override /probe: fourier

steps: 3000
score_seeds: [0, 1, 2]
grid:
  - &add {name: add, lr: [1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2], wd: [1, 3, 6, 10], seed: [10, 11, 12]}
  - {<<: *add, name: mul, op: mul}
