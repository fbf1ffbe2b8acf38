# @package _global_
# Addition at five of the six learning rates, and its alignment at three.
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]

grid:
  - {lr: [3.0e-4, 3.0e-3], seed: &seeds [42, 137, 2024, 201, 202, 203]}
  - &aligned
    lr: [1.0e-3, 1.0e-2]
    seed: *seeds
    probe: [[trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy, alignment]]
    probe.alignment.span: 200  # Records are that far apart from step 20,200 on.
  - {<<: *aligned, lr: 1.0e-4, probe.alignment.every: 1000}
