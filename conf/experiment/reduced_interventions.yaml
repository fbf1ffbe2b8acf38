# @package _global_
# Projection and kicks, on addition.
grid:
  - {intervention: project, intervention.project.strength: 0}
  - {intervention: project, intervention.project.strength: [0.25, 0.5, 0.75], seed: [42, 137, 2024]}
  - {intervention: project, intervention.project.strength: 1, seed: [42, 137, 2024], steps: 7500}
  - {intervention: project, intervention.project.strength: 0.75, intervention.project.basis: random, seed: [42, 137, 2024]}
  - intervention: kick
    intervention.kick.direction: [commutator, random]
    intervention.kick.amplitude: [50, 100, 200, 500]
    seed: [42, 137, 2024]
    steps: 7500
