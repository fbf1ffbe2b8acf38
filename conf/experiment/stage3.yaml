# @package _global_
# Can a method that does not know the basis do the same?
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank]

grid:
  - {op: [add, mul], intervention: [[], fourier, spectral, online_dim, grokfast], seed: [0, 1, 2]}
  - &quick {op: [max, greater], intervention: [[], fourier, spectral, grokfast], seed: [0, 1, 2], eval_every: 1}
  - {<<: *quick, intervention: online_dim, intervention.online_dim.period: 10}  # At 500 it would never get to act.
  - {intervention: svd, intervention.svd.rank: [5, 10], seed: [0, 1, 2]}
