# @package _global_
# Can one model learn addition and multiplication, each in its own basis?
defaults:
  - override /setup: multi_op

grid:
  - {seed: [0, 1, 2]}
  - {seed: [0, 1, 2], intervention: dual, lam: 10}
  - {seed: [0, 1, 2], intervention: dual, lam: [1, 10], model.layers: 2}
