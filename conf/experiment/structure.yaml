# @package _global_
# Do the operations in which `grokking.inspect` finds structure grok without help, and only those?
defaults:
  - override /probe: []

steps: 6000
tail: 0
grid:
  - op: [add, sub, mul, div, x2_y2, x2_xy_y2, x3_xy, max, greater, squarepoly, cubepoly, quad3, cube2, mix1]
  - op: [even-addition_odd-multiplication, even-addition_odd-subtraction]
