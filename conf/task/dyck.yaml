# @package _global_
# Balanced brackets of bounded depth, as in Yao et al. (2021).
defaults:
  - override /model: transformer
  - _self_

task:
  _target_: grokking.tasks.sequences.dyck
  brackets: 2
  length: 16
  depth: 4
  examples: 2000
  deeper: 500
  predict: closer
