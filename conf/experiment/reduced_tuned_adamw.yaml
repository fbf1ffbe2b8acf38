# @package _global_
# Plain AdamW on the Fourier study's addition, tuned on one seed.
defaults:
  - override /setup: fourier
  - override /probe: fourier

steps: 1000
compile: true
score_seeds: [0, 1, 2]
grid:
  - {name: add, lr: [3.0e-3, 1.0e-2, 3.0e-2], wd: [1, 3, 6, 10], seed: 10}
