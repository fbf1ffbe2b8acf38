# @package _global_
# The Fourier study, with the optimiser of Nanda et al. (2023): the study gives none.
defaults:
  - override /model: transformer
  - _self_

p: 59
train_frac: 0.3
tokens: [a, b, equals]
batch_size: null
warmup: 10
loss: stable
steps: 55_000
eval_every: 10
probe_every: 500
grok_acc: 0.95
tail: 500
