# @package _global_
# The weakest and the strongest kicks, on addition.
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]
  - override /intervention: kick

steps: 7500
tail: 0
grid:
  - {intervention.kick.amplitude: [50, 500], seed: &seeds [42, 137, 2024, 201, 202, 203]}
  - {intervention.kick.amplitude: 500, intervention.kick.direction: random, seed: *seeds}
