# @package probe.defect_literal
_target_: grokking.callbacks.probes.defect.LiteralDefect
every: ${probe_every}
samples: 5
eta: 1.0e-3
batch_size: 512
