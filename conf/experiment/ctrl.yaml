# @package _global_
# Does the weight-SVD basis hold more of the commutator than a random basis does?
grid:
  - {analysis: commutators, op: [add, sub, mul, x2_y2], tail: 1500}
