# @package _global_
# Do the interventions that the paper's repository adds (one kick, noise, occasional projection) do anything?
grid:
  - seed: [42, 137, 2024]
    intervention: kick
    intervention.kick.end: 500
    intervention.kick.samples: 9
    intervention.kick.amplitude: [1, 5, 10, 20]
  - seed: [42, 137, 2024]
    intervention: kick
    intervention.kick.direction: random
    intervention.kick.unit: 1
    intervention.kick.amplitude: [0.01, 0.05, 0.1, 0.5]
  - seed: [42, 137, 2024]
    intervention: project
    intervention.project.every: 10
    intervention.project.strength: [0.1, 0.3, 0.5, 0.9]
