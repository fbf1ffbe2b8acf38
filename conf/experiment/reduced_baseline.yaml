# @package _global_
# Does addition stall without a penalty, for the study's whole budget?
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank, first_passage, entropy, separation, defect_proxy]

grid:
  - {seed: [42, 137, 2024, 201, 202, 203]}
