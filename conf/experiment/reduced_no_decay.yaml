# @package _global_
# Which appear without weight decay? Addition has the defect's three forms, on the same batches.
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]
  - override /analysis: [pca, commutators]

wd: 0
steps: 5000
grid:
  - {op: [sub, mul, x2_y2, x2_xy_y2, x3_xy], seed: &seeds [42, 137, 2024, 201, 202, 203]}
  - op: add
    seed: *seeds
    probe: [[trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy, defect_literal, defect_limit]]
