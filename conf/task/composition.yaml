# @package _global_
# Two-hop composition of facts. Wang et al. (2024) have 2,000 entities and 200 relations.
defaults:
  - override /model: transformer
  - _self_

task:
  _target_: grokking.tasks.sequences.composition
  entities: 100
  relations: 40
  degree: 20
  held_out: 1
  ratio: 9.0
  test_size: 1000
