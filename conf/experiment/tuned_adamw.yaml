# @package _global_
# How soon does plain AdamW grok once lr and wd are tuned? Choose on seeds 10 to 12, and score on 0 to 2.
defaults:
  - override /setup: fourier
  - override /probe: fourier

steps: 3000
grid:
  - {op: [add, mul], lr: [1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2], wd: [1, 3, 6, 10], seed: [10, 11, 12, 0, 1, 2]}
