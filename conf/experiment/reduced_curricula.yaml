# @package _global_
# The study's best curriculum, alone and with the strongest penalty.
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank, first_passage, entropy, separation, defect_proxy]
  - override /curriculum: relevant_first

steps: 26_000
grid:
  - {intervention: [[], fourier], seed: [42, 137, 2024, 201, 202, 203]}
