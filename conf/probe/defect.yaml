# @package probe.defect
_target_: grokking.callbacks.probes.defect.Defect
every: ${probe_every}
samples: 5
eta: 1.0e-3
batch_size: 512
