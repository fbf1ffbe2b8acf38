# @package _global_
# Which of the geometry paper's signals appear where nothing is learnt, or under a sham intervention?
grid:
  # Runs that cannot grok.
  - {analysis: [[pca, commutators]], op: [random_labels, x2_xy_y2, x3_xy], seed: [42, 137, 2024], steps: 7500}
  # The three forms of the defect, on the same batches.
  - {probe: [[defect, defect_literal, defect_limit]], wd: [1, 0], seed: [42, 137, 2024], steps: 5000}
  # The learning rate, with the decay per step held fixed.
  - {lr: 3.0e-4, wd: 3.3333, seed: [42, 137, 2024], steps: 50_000}
  - {lr: 3.0e-3, wd: 0.33333, seed: [42, 137, 2024], steps: 50_000}
  # Projection: sham bases, the update for the gradient, the matrices alone, and no hindsight.
  - &project {intervention: project, intervention.project.strength: 0.75, seed: [42, 137, 2024], steps: 15_000}
  - {<<: *project, intervention.project.basis: [random_blocks, none]}
  - {<<: *project, intervention.project.basis: [trajectory, random_blocks], intervention.project.apply_to: update}
  - {<<: *project, intervention.project.strength: [0.9, 0.99]}
  - {<<: *project, intervention.project.strength: 1, intervention.project.scope: matrices}
  - {<<: *project, intervention.project.basis_until: 500}
  - {<<: *project, intervention.project.basis_seed: 7}
