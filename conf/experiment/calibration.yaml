# @package _global_
# Which weight decay gives the Fourier study's published times? Its other unknowns stay at Nanda et al.'s values.
defaults:
  - override /setup: fourier
  - override /intervention: fourier
  - override /probe: []

tail: 0
grid:
  - {wd: [0.07, 0.1], lam: 0.1, seed: &seeds [1000, 1001, 1002]}
  # A median of three is known once two have grokked.
  - {wd: 0.2, lam: [0.1, 1, 10], seed: *seeds, steps: 5000}
  - {wd: 0.1, lam: 10, seed: *seeds, steps: 5000}
  - {wd: 0.4, lam: 10, seed: *seeds, steps: 2500}
