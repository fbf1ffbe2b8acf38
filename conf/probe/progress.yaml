# @package probe.progress
_target_: grokking.callbacks.probes.progress_measures.Progress
every: ${probe_every}
basis: null  # dlog for mul and div, otherwise natural.
frequencies: null
