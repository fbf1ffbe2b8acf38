# @package _global_
# Stage 1 at p = 113, where nothing was fitted.
defaults:
  - override /setup: fourier_stage1
  - override /probe: [trajectory, fourier, rank, first_passage, entropy, separation, defect_proxy]
  - override /analysis: manifold

p: 113
grid:
  - {seed: [42, 137, 2024, 201, 202, 203]}
