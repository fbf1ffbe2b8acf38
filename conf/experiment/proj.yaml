# @package _global_
# Does suppressing the gradient outside the trajectory basis delay grokking?
defaults:
  - override /intervention: project

grid:
  - {op: [add, sub, mul, x2_y2], seed: [42, 137, 2024], intervention.project.strength: [0, 0.25, 0.5, 0.75]}
  - {op: [add, sub, mul, x2_y2], seed: [42, 137, 2024], intervention.project.strength: 1, steps: 15_000}
  - {seed: [42, 137, 2024], intervention.project.basis: random, intervention.project.strength: [0.25, 0.5, 0.75]}
  - {seed: [42, 137, 2024], intervention.project.basis: random, intervention.project.strength: 1, steps: 15_000}
