# @package _global_
# Does the diff-of-means between grokked and memorised weights lie on a Fourier manifold?
defaults:
  - override /setup: fourier_stage1
  - override /analysis: manifold

grid:
  - {p: [59, 113], seed: [0, 1, 2]}
