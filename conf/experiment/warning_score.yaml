# @package _global_
# Do the early warnings hold on operations and seeds that the experiments `warning_fit*` do not have?
# Only the controls random_labels and x2_xy_y2, and parity, are in both.
defaults:
  - override /probe: [first_passage, entropy, separation, defect_proxy]

compile: true
grok_acc: 0.95
tail: 0
probe_every: 200
grid:
  # Those that may grok have the study's 7,500 steps, so that a late one is not taken for a false alarm.
  - &geometry
    +fold: score
    probe: [[first_passage, entropy, separation, defect_proxy, defect]]
    probe.defect.every: 400
    probe.defect.samples: 3
    steps: 7500
    seed: 500
    op: &first [6*a-5*b, a**11+b**11, a*b-3*b, a*b**4, a**6+b, 5*a**2-b**2, (2*a+b)**2, a+2/b]
  - {<<: *geometry, seed: 510, op: &second [8*a+3*b, a**13-b**5, a*b+5*a-b, a/b**3, 2*a-b**4, a**2+b**6, (3*a-b)**3, 1/(a-2*b)]}
  - {<<: *geometry, seed: 501, wd: 2, op: &third [a-12*b, (a+4)*(b-5), 3*a**2+b**3, a**5*b**13]}
  - {<<: *geometry, seed: 511, wd: 2, op: &fourth [10*a+b, (a-6)/(2*b+1), a**3+5*b**4, a*b**7]}
  - {<<: *geometry, seed: 502, lr: 3.0e-3, op: *first}
  - {<<: *geometry, seed: 512, lr: 3.0e-3, op: *second}
  - {<<: *geometry, seed: 503, lr: 1.0e-2, op: *third}
  - {<<: *geometry, seed: 513, lr: 1.0e-2, op: *fourth}
  # Those that should not grok: no structure, none that is found, no weight decay, and too little data.
  - {<<: *geometry, seed: 504, steps: 3500, op: [random_labels, x2_xy_y2, a**5+a*b+b**5, 2*a**2+a*b+5*b**2, a**3+2*a**2*b+b**2]}
  - {<<: *geometry, seed: 514, steps: 3500, op: [random_labels, x2_xy_y2, a**3*b+a*b**3, a**4+a*b+b**2, a**2*b+a+b**3]}
  - {<<: *geometry, seed: 505, steps: 2500, lr: 3.0e-3, op: [random_labels, x2_xy_y2, a**5+a*b+b**5, 2*a**2+a*b+5*b**2]}
  - {<<: *geometry, seed: 515, steps: 2500, lr: 3.0e-3, op: [random_labels, x2_xy_y2, a**3*b+a*b**3, a**4+a*b+b**2]}
  - {<<: *geometry, seed: 506, steps: 2000, lr: 1.0e-2, op: [random_labels, x2_xy_y2, a**3+2*a**2*b+b**2]}
  - {<<: *geometry, seed: 516, steps: 2000, lr: 1.0e-2, op: [random_labels, x2_xy_y2, a**2*b+a+b**3]}
  - {<<: *geometry, seed: 507, steps: 3000, wd: 0, op: [6*a-5*b, a**11+b**11, a*b**4, 5*a**2-b**2]}
  - {<<: *geometry, seed: 517, steps: 3000, wd: 0, op: [8*a+3*b, a**13-b**5, a/b**3, a**2+b**6]}
  - {<<: *geometry, seed: 508, steps: 3000, train_frac: 0.15, op: [6*a-5*b, a**11+b**11, a*b-3*b, a**6+b]}
  - {<<: *geometry, seed: 518, steps: 3000, train_frac: 0.15, op: [8*a+3*b, a**13-b**5, a*b+5*a-b, 2*a-b**4]}
  - &diagram
    +fold: score
    setup: fourier
    p: 37
    model.width: 32
    model.hidden: 128
    op: [a**11+b**11, a*b-3*b]
    train_frac: [0.3, 0.5, 0.7]
    lr: 5.0e-3
    wd: [0, 0.3, 1, 3]
    seed: 520
    eval_every: 50
    steps: 6000
  - {<<: *diagram, model: mlp, p: 43, lr: 1.0e-2, seed: 521}
  - {+fold: score, setup: fourier, op: [a**11+b**11, (a+4)*(b-5), a**5+a*b+b**5], train_frac: 0.5, wd: 1, seed: 522, eval_every: 50, steps: 3000}
  - {+fold: score, setup: parity, parity.examples: [600, 2000], wd: [0, 0.3, 1], seed: 523, eval_every: 20, steps: 2000}
  - +fold: score
    setup: power
    p: 37
    model.width: 32
    model.hidden: 128
    op: [6*a-5*b, (a+4)*(b-5), a**5+a*b+b**5]
    train_frac: 0.7
    batch_size: 256
    lr: 3.0e-3
    wd: [0, 1]
    seed: 524
    eval_every: 50
    steps: 3000
