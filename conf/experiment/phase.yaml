# @package _global_
# What path does a run take through the plane of defect and alignment?
defaults:
  - override /probe: [defect, alignment]

probe:
  alignment: {span: 200}  # Records are that far apart from step 20,200 on.
grid:
  - {op: [add, mul], lr: 1.0e-4, probe_every: 1000, steps: 500_000}
  - {op: [add, mul], lr: 1.0e-3}
  - {op: [add, mul], lr: 1.0e-2, eval_every: 50}
