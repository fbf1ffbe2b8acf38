# @package probe.separation
_target_: grokking.callbacks.probes.rivals.ClassSeparation
every: ${probe_every}
examples: 1500
