# @package _global_
# Five of the six learning rates, on fewer operations and seeds.
grid:
  - {op: [add, sub, mul], lr: 1.0e-4}
  - {op: add, lr: 3.0e-4}
  - {op: [add, mul], lr: [3.0e-3, 1.0e-2], seed: [42, 137, 2024], steps: 5000, tail: 500}
  - {probe: [[defect, alignment]], probe.alignment.span: 100, lr: 1.0e-3, tail: 500}
  - {probe: [[defect, alignment]], probe.alignment.span: 100, lr: 1.0e-2, eval_every: 50, tail: 500}
