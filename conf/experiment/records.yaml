# @package _global_
# Do the published records hold with their own settings? Row clipping: 550 steps. Grokfast: 910 and 790.
defaults:
  - override /setup: benchmark
  - override /probe: []

op: mul
steps: 2000
tail: 0
grid:
  - {intervention: row_clip, optimizer: lion, seed: range(3)}
  - {intervention: grokfast, wd: 0.005, seed: range(3)}
  - {intervention: grokfast_ma, wd: 0.01, seed: range(3)}
