# @package _global_
# Operations, tables and parity. Their keys, such as op and p, are at the top level.
task: null
