# @package _global_
# How does the lead of the defect's onset scale with the learning rate?
grid:
  - {op: [add, sub, mul, x2_y2, x2_xy_y2, x3_xy], seed: [42, 137, 2024], lr: 3.0e-5, steps: 500_000}
  - {op: [add, sub, mul, x2_y2], seed: [42, 137, 2024], lr: 1.0e-4, steps: 500_000}
  - {op: [add, sub, mul, x2_y2], seed: [42, 137, 2024], lr: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  - {op: [x2_xy_y2, x3_xy], seed: [42, 137, 2024], lr: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2], steps: 50_000}
