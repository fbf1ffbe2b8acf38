# docs/configuration.md explains every key. A setup replaces those that it lists.
defaults:
  - _self_
  - hydra/grokking
  - model: encoder
  - optimizer: adamw
  - setup: geometry
  - probe: [trajectory, defect, fourier]
  - intervention: []
  - curriculum: []
  - analysis: []
  - callbacks: []
  - trainer: default
  - logger: [wandb]
  - experiment: null

op: add
table: null
p: 97
train_frac: 0.5
skip_zero: false
tokens: [a, b]
parity: null
label_noise: 0
seed: 42
data_seed: null
init_scale: 1
branch: null

batch_size: 512
sampling: replacement
lr: 1.0e-3
wd: 1.0
lam: null
clip: null
warmup: 0
loss: plain

steps: 200_000
eval_every: 100
probe_every: ${eval_every}
grok_acc: 0.98
onset_floor: 20
early_stop: true
tail: 1000

probe: {}
intervention: {}
curriculum: {}
analysis: {}
callbacks: {}
trainer: {}
logger: null

device: auto
precision: fp32
compile: null
fuse: null
out: runs
checkpoint_seconds: 60
stale: retrain
fail_fast: false
objective: t95
grid: null
score_seeds: []
