# @package _global_
# Projection on the other three operations.
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]
  - override /intervention: project

steps: 15_000
tail: 0
grid:
  - {op: [sub, mul, x2_y2], intervention.project.strength: [0.25, 0.5, 0.75], seed: [42, 137, 2024, 201, 202, 203]}
