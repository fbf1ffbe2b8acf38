# @package probe.progress
_target_: grokking.callbacks.progress.Progress
every: ${probe_every}
basis: null  # dlog for mul and div, otherwise natural.
frequencies: null
