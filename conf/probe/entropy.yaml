# @package probe.entropy
_target_: grokking.callbacks.probes.rivals.RepresentationEntropy
every: ${probe_every}
examples: 512
