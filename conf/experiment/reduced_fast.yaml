# @package _global_
# The four operations that grok: timing, PCA, projection, robustness and the circuit.
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]
  - override /analysis: [pca, commutators, robustness, circuit]

grid:
  - {op: [add, sub, mul, x2_y2], seed: [42, 137, 2024, 201, 202, 203]}
