# @package probe.sharpness
_target_: grokking.callbacks.probes.landscape.Sharpness
every: ${probe_every}
examples: 512
