# @package _global_
# Stage 3 on multiplication.
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank, first_passage, entropy, separation, defect_proxy]

op: mul
grid:
  - {intervention: [[], grokfast], seed: &seeds [42, 137, 2024, 201, 202, 203]}
  - {intervention: online_dim, seed: *seeds, steps: 27_500}
  - {intervention: fourier, intervention.fourier.basis: [natural, dlog], seed: *seeds, steps: 27_500}
