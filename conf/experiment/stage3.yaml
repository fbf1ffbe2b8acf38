# @package _global_
# Can a method that does not know the basis do the same?
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank]

grid:
  - {op: [add, mul], intervention: &methods [[], fourier, spectral, online_dim, grokfast], seed: [0, 1, 2]}
  - {op: [max, greater], intervention: *methods, seed: [0, 1, 2], eval_every: 1}
  - {intervention: svd, intervention.svd.rank: [5, 10], seed: [0, 1, 2]}
