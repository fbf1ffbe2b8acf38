# @package _global_
# More runs on which early warnings are fitted, in the geometry set-up.
defaults:
  - override /probe: [first_passage, entropy, separation, defect_proxy, defect]

probe:
  defect: {every: 400, samples: 3}
compile: true
steps: 7500
grok_acc: 0.95
tail: 0
probe_every: 200
grid:
  - {+fold: fit, seed: 400, op: &first [5*a-2*b, a**7+b**7, a*b+2*b, a**3*b, a**4+b, 2*a**2+3*b**2, (a-b)**2, 1/a-b]}
  - {+fold: fit, seed: 410, op: &second [7*a+4*b, a**5-b**7, a*b+2*a+3*b, a**2/b, a-b**6, a**4+b**2, (a+2*b)**3, 1/(a+b)]}
  - {+fold: fit, seed: 401, wd: 2, op: &third [a+9*b, (a-3)*(b+7), a**3+2*b**2, a**7*b**5]}
  - {+fold: fit, seed: 411, wd: 2, op: &fourth [4*a-b, (2*a+1)/(b+3), a**4-b**3, a**11*b]}
  - {+fold: fit, seed: 402, lr: 3.0e-3, op: *first}
  - {+fold: fit, seed: 412, lr: 3.0e-3, op: *second}
  - {+fold: fit, seed: 403, lr: 1.0e-2, op: *third}
  - {+fold: fit, seed: 413, lr: 1.0e-2, op: *fourth}
  # Those that should not grok.
  - {+fold: fit, seed: 404, steps: 3500, op: [random_labels, x2_xy_y2, a**4+a*b+b**4, a**2+a*b+3*b**2, a**3+a**2*b+b]}
  - {+fold: fit, seed: 414, steps: 3500, op: [random_labels, x2_xy_y2, a**2*b+a*b**2, a**2+a*b+b**3, a**3+a*b**2+b]}
  - {+fold: fit, seed: 405, steps: 2500, lr: 3.0e-3, op: [random_labels, x2_xy_y2, a**4+a*b+b**4, a**2+a*b+3*b**2]}
  - {+fold: fit, seed: 415, steps: 2500, lr: 3.0e-3, op: [random_labels, x2_xy_y2, a**2*b+a*b**2, a**2+a*b+b**3]}
  - {+fold: fit, seed: 406, steps: 2000, lr: 1.0e-2, op: [random_labels, x2_xy_y2, a**3+a**2*b+b]}
  - {+fold: fit, seed: 416, steps: 2000, lr: 1.0e-2, op: [random_labels, x2_xy_y2, a**3+a*b**2+b]}
  - {+fold: fit, seed: 407, steps: 3000, wd: 0, op: [5*a-2*b, a**7+b**7, a**3*b, 2*a**2+3*b**2]}
  - {+fold: fit, seed: 417, steps: 3000, wd: 0, op: [7*a+4*b, a**5-b**7, a**2/b, a**4+b**2]}
  - {+fold: fit, seed: 408, steps: 3000, train_frac: 0.15, op: [5*a-2*b, a**7+b**7, a*b+2*b, a**4+b]}
  - {+fold: fit, seed: 418, steps: 3000, train_frac: 0.15, op: [7*a+4*b, a**5-b**7, a*b+2*a+3*b, a-b**6]}
