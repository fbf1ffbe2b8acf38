# @package _global_
# Is the trajectory of the attention weights one-dimensional?
grid:
  - {analysis: pca, op: [add, sub, mul, x2_y2], seed: [42, 137, 2024]}
  - {analysis: pca, op: [x2_xy_y2, x3_xy], seed: [42, 137, 2024], steps: 200_000}
  - {analysis: pca, op: [add, sub, mul, x2_y2, x2_xy_y2, x3_xy], seed: [42, 137, 2024], wd: 0, steps: 50_000}
