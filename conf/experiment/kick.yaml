# @package _global_
# Do kicks along the commutator bring grokking forward?
grid:
  - seed: [42, 137, 2024]
  - seed: [42, 137, 2024]
    intervention: kick
    intervention.kick.direction: [commutator, random]
    intervention.kick.amplitude: [50, 100, 200, 500]
