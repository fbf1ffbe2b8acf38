# @package _global_
# Examples from an .npz file, or from a CSV file of features.
defaults:
  - override /model: mlp
  - _self_

task:
  _target_: grokking.tasks.arrays.arrays
  path: ???
  inputs: null  # tokens or real
  targets: null  # classes or real
  column: null  # A CSV file's target, by name or position.
  ignore: null  # Its columns that are no features.
