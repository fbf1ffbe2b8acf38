# @package _global_
# Is the trajectory one-dimensional in the slow regime too?
grid:
  - {setup: slow, analysis: pca, seed: [42, 137, 2024]}
