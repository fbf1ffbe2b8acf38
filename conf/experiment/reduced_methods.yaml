# @package _global_
# Methods that do not know the basis, on addition, for as long as the rule of stalling needs.
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank, first_passage, entropy, separation, defect_proxy]

steps: 27_500
grid:
  - {intervention: [spectral, svd, online_dim, grokfast], seed: [42, 137, 2024, 201, 202, 203]}
