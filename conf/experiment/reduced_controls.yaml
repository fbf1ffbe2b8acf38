# @package _global_
# The defect's three forms, and sham projections.
grid:
  - {probe: [[defect, defect_literal, defect_limit]], probe.defect_limit.every: 1000, wd: [1, 0], steps: 5000}
  - {intervention: project, intervention.project.strength: 0.75, intervention.project.basis: random_blocks, seed: [42, 137, 2024]}
  - {intervention: project, intervention.project.strength: 1, intervention.project.basis: random, steps: 7500}
