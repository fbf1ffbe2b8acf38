# @package _global_
# The spectral penalty on multiplication, whose λ the study does not give.
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank, first_passage, entropy, separation, defect_proxy]
  - override /intervention: spectral

op: mul
steps: 46_500
score_seeds: [42, 137, 2024, 201, 202, 203]
grid:
  - {name: spectral, lam: [0.01, 0.1, 1], seed: 1000}
