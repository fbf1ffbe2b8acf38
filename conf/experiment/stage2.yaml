# @package _global_
# Does a Fourier penalty on the embeddings bring grokking forward, and does a curriculum help it?
defaults:
  - override /setup: fourier
  - override /intervention: fourier

grid:
  - curriculum: [[], frequency_ordered, relevant_first, small_p]
    lam: [0, 0.01, 0.1, 1, 10]
    seed: [0, 1, 2]
  # Is it the basis that matters?
  - {op: [add, mul], intervention.fourier.basis: [natural, dlog, random], seed: [0, 1, 2]}
