# @package _global_
# The runs on which early warnings are fitted. `warning_score` has other operations, seeds and set-ups.
defaults:
  - override /probe: [first_passage, entropy, separation, defect_proxy]

compile: true
tail: 0
seed: 0
grid:
  - &geometry
    +fold: fit
    probe: [[first_passage, entropy, separation, defect_proxy, defect]]
    probe.defect.every: 200
    probe.defect.samples: 3
    op: [add, x2_y2]
    steps: 4000
  - {<<: *geometry, op: mul, seed: 1, wd: 2}
  - {<<: *geometry, op: add, seed: 3, wd: 0.5, steps: 8000}
  - {<<: *geometry, op: mul, seed: 4, train_frac: 0.3, steps: 5200}
  - {<<: *geometry, op: [random_labels, x3_xy]}
  - {<<: *geometry, op: a**2+3*a*b+b**2, steps: 3000}
  - {<<: *geometry, op: x2_y2, wd: 0, steps: 2000}
  - &fourier
    +fold: fit
    setup: fourier
    op: [add, mul, x2_y2, a**2+3*a*b+b**2, x3_xy]
    train_frac: 0.4
    wd: 1
    eval_every: 50
    probe_every: 200
    steps: 6000
  - {<<: *fourier, op: add, wd: [0, 3], seed: 1}
  - &small
    <<: *fourier
    p: 31
    train_frac: 0.5
    model.width: 32
    model.hidden: 128
    op: [add, x2_y2, 2*a+b, a**2+3*a*b+b**2, x3_xy]
    lr: 3.0e-3
    wd: [0.1, 1, 3]
    steps: 3000
  - {<<: *small, model: mlp, p: 41, lr: 1.0e-2}
