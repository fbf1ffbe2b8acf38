# @package probe.collapse
_target_: grokking.callbacks.progress.Collapse
every: ${probe_every}
