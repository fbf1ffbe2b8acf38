# @package probe.collapse
_target_: grokking.callbacks.probes.progress_measures.Collapse
every: ${probe_every}
