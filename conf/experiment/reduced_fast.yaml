# @package _global_
# The fast regime with shorter controls: timing, PCA and projection.
defaults:
  - override /analysis: [pca, commutators]

grid:
  - {op: [add, sub, mul, x2_y2], seed: [42, 137, 2024]}
  - {op: [x2_xy_y2, x3_xy, random_labels], steps: 7500}
  - {op: [x2_xy_y2, x3_xy, random_labels], seed: [137, 2024], steps: 3500}
  - {wd: 0, seed: [42, 137, 2024], steps: 3500}
