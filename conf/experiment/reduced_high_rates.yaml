# @package _global_
# Do the same operations grok at high rates, and is there still an onset?
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]

steps: 5000
grid:
  - {op: [add, sub, mul, x2_y2, x2_xy_y2, x3_xy], lr: [3.0e-3, 1.0e-2], seed: [42, 137, 2024, 201, 202, 203]}
