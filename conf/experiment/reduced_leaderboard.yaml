# @package _global_
# The leaderboard at the scale of two cores: four settings on one seed, a short budget, and bfloat16.
defaults:
  - override /setup: benchmark
  - override /optimizer: adamw
  - override /probe: []

op: mul
steps: 600
eval_every: 50
precision: bf16
compile: true
score_seeds: [100, 101, 102]
grid:
  - &tuned {name: AdamW, lr: [3.0e-3, 1.0e-2], wd: [1, 3], seed: 0}
  - {<<: *tuned, name: discover, intervention: discover, eval_every: 10}
  - {<<: *tuned, name: Fourier (dlog), intervention: fourier, intervention.fourier.basis: dlog}
  - {<<: *tuned, name: Grokfast, intervention: grokfast}
  - {<<: *tuned, name: Grokfast-MA, intervention: grokfast_ma}
  - {<<: *tuned, name: OrthoGrad, intervention: orthograd}
  - {<<: *tuned, name: StableMax, intervention: stablemax}
  - {<<: *tuned, name: EGD, intervention: egd, intervention.egd.rank: 36}
  - {<<: *tuned, name: update noise, intervention: update_noise}
  - {<<: *tuned, name: Muon, optimizer: muon, lr: [3.0e-4, 1.0e-3]}
  - {<<: *tuned, name: Lion, optimizer: lion, lr: [1.0e-3, 3.0e-3]}
  - {<<: *tuned, name: fixed norm, intervention: fixed_norm, wd: 0, init_scale: [0.1, 0.3]}
  - {<<: *tuned, name: decay to init, intervention: decay_to_init, wd: 0, intervention.decay_to_init.rate: [1, 3]}
  - <<: *tuned
    name: row clip + Lion
    intervention: row_clip
    optimizer: lion
    lr: [1.0e-3, 3.0e-3]
    wd: 0
    intervention.row_clip.norm: [1, 2]
