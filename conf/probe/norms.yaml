# @package probe.norms
_target_: grokking.callbacks.probes.progress_measures.Norms
