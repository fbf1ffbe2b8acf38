# @package _global_
# More runs on which early warnings are fitted, in every set-up.
defaults:
  - override /probe: [first_passage, entropy, separation, defect_proxy]

compile: true
grok_acc: 0.95
tail: 0
probe_every: 200
grid:
  - &geometry
    +fold: fit
    probe: [[first_passage, entropy, separation, defect_proxy, defect]]
    probe.defect.every: 400
    probe.defect.samples: 3
    op: [a-3*b, a**5+b**5, a*b+a, a*b**2, a**3+b, a**2+2*b**2, (a+b)**2, 1/a+1/b]
    seed: 300
    steps: 5000
  - {<<: *geometry, op: [3*a+b, (a+1)*(b+2), a**2-b**3, a**5*b**5], wd: 2, seed: 301, steps: 3500}
  - {<<: *geometry, op: [a-3*b, a**5+b**5, a*b+a, a*b**2, a**3+b, a**2+2*b**2, (a+b)**2, 1/a+1/b], lr: 3.0e-3, seed: 302, steps: 3000}
  - {<<: *geometry, op: [3*a+b, (a+1)*(b+2), a**2-b**3, a**5*b**5], lr: 1.0e-2, seed: 303, steps: 2500}
  # Those that should not grok: no structure, none that is found, no weight decay, and too little data.
  - {<<: *geometry, op: [random_labels, x2_xy_y2, a**3+a*b+b**3, a**2+a*b+2*b**2, a**3+a*b**2], seed: 304, steps: 3500}
  - {<<: *geometry, op: [random_labels, x2_xy_y2, a**3+a*b+b**3, a**2+a*b+2*b**2], lr: 3.0e-3, seed: 305, steps: 2500}
  - {<<: *geometry, op: [random_labels, x2_xy_y2, a**3+a*b**2], lr: 1.0e-2, seed: 306, steps: 2000}
  - {<<: *geometry, op: [a-3*b, a**5+b**5, a*b**2, a**2+2*b**2], wd: 0, seed: 307, steps: 3000}
  - {<<: *geometry, op: [a-3*b, a**5+b**5, a*b+a, a**3+b], train_frac: 0.15, seed: 308, steps: 3000}
  - &diagram
    +fold: fit
    setup: fourier
    p: 37
    model.width: 32
    model.hidden: 128
    op: [a**5+b**5, a*b+a]
    train_frac: [0.3, 0.5, 0.7]
    lr: 5.0e-3
    wd: [0, 0.3, 1, 3]
    seed: 309
    eval_every: 50
    steps: 6000
  - {<<: *diagram, model: mlp, p: 43, lr: 1.0e-2, seed: 310}
  - {+fold: fit, setup: fourier, op: [a**5+b**5, (a+1)*(b+2), a**3+a*b+b**3], train_frac: 0.5, wd: 1, seed: 311, eval_every: 50, steps: 3000}
  - {+fold: fit, setup: parity, parity.examples: [600, 2000], wd: [0, 0.3, 1], seed: 312, eval_every: 20, steps: 2000}
  - +fold: fit
    setup: power
    p: 37
    model.width: 32
    model.hidden: 128
    op: [a-3*b, (a+1)*(b+2), a**3+a*b+b**3]
    train_frac: 0.7
    batch_size: 256
    lr: 3.0e-3
    wd: [0, 1]
    seed: 313
    eval_every: 50
    steps: 3000
