# @package probe.defect_limit
_target_: grokking.callbacks.probes.defect.LimitDefect
every: ${probe_every}
samples: 5
batch_size: 512
