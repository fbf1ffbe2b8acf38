# @package _global_
# Do the early warnings hold on operations, seeds and set-ups that `warning_fit` does not have?
defaults:
  - override /probe: [first_passage, entropy, separation, defect_proxy]

compile: true
tail: 0
grid:
  - &geometry
    +fold: score
    probe: [[first_passage, entropy, separation, defect_proxy, defect]]
    probe_every: 200
    probe.defect.every: 400
    probe.defect.samples: 3
    op: [sub, div, a*b+a+b, x2_xy_y2]
    seed: 100
    steps: 4500
  - &small  # A phase diagram.
    +fold: score
    setup: fourier
    p: 37
    model.width: 32
    model.hidden: 128
    op: [sub, a*b+a+b]
    train_frac: [0.2, 0.4, 0.6]
    lr: 5.0e-3
    wd: [0, 0.3, 1, 3]
    seed: 105
    eval_every: 50
    probe_every: 200
    steps: 4000
  - {<<: *geometry, op: [a**2+b, a**3+b**3, 2*a+3*b], seed: 101, wd: 2, steps: 3500}
  - {<<: *geometry, op: a*b+a+b, seed: 103, wd: 0, steps: 3500}
  - {<<: *geometry, op: [random_labels, quad3], seed: 102, steps: 3500}
  - {<<: *geometry, op: div, seed: 104, train_frac: 0.1, steps: 3500}
  - {<<: *small, model: mlp, p: 43, op: [div, a**2+b, x2_xy_y2, random_labels], train_frac: 0.5, lr: 1.0e-2, wd: [0, 1, 3], seed: 106, steps: 3000}
  - {<<: *geometry, op: [sub, div, a**2-b**2, a*b+a+b, x2_xy_y2, cube2], seed: 108, wd: 2, steps: 2500}
  - {+fold: score, setup: parity, parity.examples: [600, 2000], wd: [0, 0.3, 1], seed: 107, eval_every: 20, probe_every: 200, steps: 2000}
  - {<<: *geometry, op: [sub, a**2+b, a*b+a+b, random_labels, x2_xy_y2], seed: 111, lr: 3.0e-3, steps: 2500}
  - {<<: *small, setup: power, op: [div, a*b+a+b, x2_xy_y2], train_frac: 0.6, batch_size: 256, lr: 3.0e-3, wd: [0, 1], seed: 109, steps: 3000}
  - {+fold: score, setup: fourier, op: [sub, div, x2_xy_y2], train_frac: 0.5, wd: 1, seed: 110, eval_every: 50, probe_every: 200, steps: 4000}
  - {<<: *geometry, op: [2*a+3*b, a**3+b**3, a**2-b**2, x2_xy_y2], seed: 112}
  - {<<: *geometry, op: [sub, a**3+b**3], seed: 113, wd: 0, steps: 3500}
  - {<<: *geometry, op: [sub, div, a*b+a+b, x2_xy_y2], seed: 114, train_frac: 0.6, steps: 3000}
  - {<<: *small, seed: 115}
  - {<<: *geometry, op: [sub, div, a**2+b, quad3, random_labels], seed: 116}
