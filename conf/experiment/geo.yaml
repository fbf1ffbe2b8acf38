# @package _global_
# Do the commutators avoid the trajectory's subspace, whether or not a run groks?
grid:
  - {analysis: commutators, op: [add, sub, mul, x2_y2], seed: [42, 137, 2024]}
  - {analysis: commutators, op: [x2_xy_y2, x3_xy], seed: [42, 137, 2024], steps: 10_000}
  - {analysis: commutators, op: [add, sub, mul, x2_y2, x2_xy_y2, x3_xy], seed: [42, 137, 2024], wd: 0, steps: 10_000}
