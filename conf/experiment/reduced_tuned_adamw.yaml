# @package _global_
# Plain AdamW on the Fourier study's addition, tuned on one seed.
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank, first_passage, entropy, separation, defect_proxy]

steps: 1500
compile: true
score_seeds: [42, 137, 2024, 201, 202, 203]
grid:
  - {name: add, lr: [3.0e-3, 1.0e-2, 3.0e-2], wd: [1, 3, 6, 10], seed: 1000}
