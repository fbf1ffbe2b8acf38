# @package probe.defect_limit
_target_: grokking.callbacks.defect.LimitDefect
every: ${probe_every}
samples: 5
batch_size: 512
