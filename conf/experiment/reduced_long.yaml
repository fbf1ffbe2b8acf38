# @package _global_
# The runs that take hours, at full length: the lowest rate, the slow regime and stage 4.
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]

grid:
  - {lr: 3.0e-5, steps: 500_000}
  - {setup: slow, analysis: [[pca, commutators]]}
  - &dual {setup: multi_op, probe: [[fourier, rank, first_passage, entropy, separation, defect_proxy]], intervention: dual}
  - {<<: *dual, model.layers: 2, lam: [1, 10]}
