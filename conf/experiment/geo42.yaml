# @package _global_
# How do the defect, its projection and its alignment move during one run?
grid:
  - {analysis: commutators, op: [add, sub, mul, x2_y2]}
  - {analysis: commutators, op: [add, sub, mul, x2_y2], wd: 0, steps: 10_000}
