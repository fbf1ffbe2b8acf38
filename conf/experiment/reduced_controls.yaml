# @package _global_
# Which of those signals appear in runs that cannot grok?
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]
  - override /analysis: [pca, commutators, robustness]

steps: 7500
grid:
  - {op: [x2_xy_y2, x3_xy, random_labels], seed: [42, 137, 2024, 201, 202, 203]}
