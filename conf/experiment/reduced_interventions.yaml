# @package _global_
# Projection on addition, beside a random basis.
defaults:
  - override /probe: [trajectory, defect, fourier, first_passage, entropy, separation, defect_proxy]
  - override /intervention: project

steps: 15_000
tail: 0
grid:
  - {intervention.project.strength: [0.25, 0.5, 0.75], seed: &seeds [42, 137, 2024, 201, 202, 203]}
  - {intervention.project.strength: 0.75, intervention.project.basis: random, seed: *seeds}
  - {intervention.project.strength: 1, intervention.project.basis: [trajectory, random], seed: *seeds, steps: 7500}
  # Adam cannot undo these.
  - intervention.project.strength: 0.75
    intervention.project.apply_to: update
    intervention.project.basis: [trajectory, random_blocks]
    seed: *seeds
