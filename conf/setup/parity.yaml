# @package _global_
# Sparse parity: the answer is the parity of 3 of 40 bits.
defaults:
  - override /model: bit_mlp
  - _self_

op: parity
parity: {bits: 40, size: 3, examples: 2000}
batch_size: null
lr: 1.0e-2
loss: stable
steps: 20_000
