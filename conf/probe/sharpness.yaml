# @package probe.sharpness
_target_: grokking.callbacks.landscape.Sharpness
every: ${probe_every}
examples: 512
