# @package probe.progress
_target_: grokking.callbacks.probes.progress_measures.Progress
every: ${probe_every}
basis: null  # dlog for a*b and a/b, otherwise natural.
frequencies: null
