# @package _global_
# A part of each stage of the Fourier study.
defaults:
  - override /setup: fourier
  - override /probe: [fourier, rank]

grid:
  - {probe: [[trajectory, fourier, rank]], analysis: manifold, tail: 2000, seed: [0, 1, 2]}
  - {intervention: fourier, lam: [0.01, 0.1, 1, 10], seed: [0, 1, 2]}
  - {intervention: fourier, curriculum: [frequency_ordered, relevant_first, small_p], seed: 0, steps: 12_000}
  - {intervention: fourier, intervention.fourier.basis: random, seed: [0, 1, 2], steps: 3000}
  - {intervention: fourier, intervention.fourier.basis: [natural, dlog], op: mul, seed: [0, 1, 2], steps: 12_000}
  - {intervention: [[], spectral], op: mul, seed: 0, steps: 25_000}
  - {intervention: [spectral, svd], seed: 0, steps: 20_000}
  - {intervention: [[], fourier, spectral, online_dim, grokfast], op: [max, greater], seed: 0, steps: 500, eval_every: 2}
  - {setup: multi_op, intervention: dual, lam: 1, model.layers: [1, 2], seed: 0, steps: 3000}
