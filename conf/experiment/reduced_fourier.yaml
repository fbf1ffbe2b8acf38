# @package _global_
# The Fourier penalty at each λ and in a random basis, and the two tasks that are learnt at once.
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank, first_passage, entropy, separation, defect_proxy]

grid:
  - {intervention: fourier, lam: [0.01, 0.1, 1, 10], seed: &seeds [42, 137, 2024, 201, 202, 203]}
  - {intervention: fourier, intervention.fourier.basis: random, seed: *seeds, steps: 10_000}
  - &quick {op: [max, greater], seed: *seeds, steps: 2500, eval_every: 2, tail: 0}
  - {<<: *quick, intervention: [fourier, spectral, grokfast]}
  - {<<: *quick, intervention: online_dim, intervention.online_dim.period: 10}
