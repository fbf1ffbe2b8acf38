# @package _global_
# Does the diff-of-means between grokked and memorised weights lie on a Fourier manifold?
defaults:
  - override /setup: fourier
  - override /analysis: manifold

tail: 5000  # Well past grokking, to have grokked snapshots to average.
grid:
  - {p: [59, 113], seed: [0, 1, 2]}
