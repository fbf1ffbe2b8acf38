# @package _global_
# Does the defect rise before the model generalises?
grid:
  - {op: [add, sub, mul, x2_y2], seed: [42, 137, 2024]}
  - {op: [x2_xy_y2, x3_xy], steps: 7500}
  - {op: add, wd: 0, steps: 5000}
