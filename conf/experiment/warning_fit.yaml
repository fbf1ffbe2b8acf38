# @package _global_
# The first runs on which early warnings are fitted. `warning_score` has other operations and seeds.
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
  - &sparse
    <<: *geometry
    probe_every: 200
    probe.defect.every: 400
    op: [sub, div, a*b+a+b, x2_xy_y2]
    seed: 100
    steps: 4500
  - {<<: *sparse, op: [a**2+b, a**3+b**3, 2*a+3*b], seed: 101, wd: 2, steps: 3500}
  - {<<: *sparse, op: [random_labels, quad3], seed: 102, steps: 3500}
  - {<<: *sparse, op: a*b+a+b, seed: 103, wd: 0, steps: 3500}
  - {<<: *sparse, op: div, seed: 104, train_frac: 0.1, steps: 3500}
  - {<<: *sparse, op: [sub, div, a**2-b**2, a*b+a+b, x2_xy_y2, cube2], seed: 108, wd: 2, steps: 2500}
  - {<<: *sparse, op: a**2+b, seed: 111, lr: 3.0e-3, steps: 2500}
  - {<<: *sparse, op: [mul, sub, a**2-b**2, x2_xy_y2], seed: 117, lr: 3.0e-3, steps: 2000}
  - {<<: *sparse, op: [add, sub, x2_y2, x2_xy_y2, x3_xy], seed: 118, lr: 1.0e-2, steps: 2000}
  - &diagram
    +fold: fit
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
  - {<<: *diagram, model: mlp, p: 43, op: [div, a**2+b, x2_xy_y2, random_labels], train_frac: 0.5, lr: 1.0e-2, wd: [0, 1, 3], seed: 106, steps: 3000}
  - {+fold: fit, setup: parity, parity.examples: [600, 2000], wd: [0, 0.3, 1], seed: 107, eval_every: 20, probe_every: 200, steps: 2000}
  # Dense records through memorisation, on tasks that do not grok.
  - {<<: *sparse, op: [x2_y2, x2_xy_y2], wd: 0, seed: 119, eval_every: 10, steps: 800}
  - {<<: *fourier, op: [x2_xy_y2, x3_xy], seed: 119, eval_every: 10, steps: 800}
  - {<<: *fourier, op: [add, mul], wd: 0, seed: 119, eval_every: 10, steps: 800}
