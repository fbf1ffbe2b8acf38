# @package _global_
# Do the findings hold when grokking takes two hundred times as long?
grid:
  - {setup: slow, analysis: commutators, seed: [42, 137], steps: 650_000}
  - {setup: slow, analysis: commutators, wd: 0, steps: 50_000}
