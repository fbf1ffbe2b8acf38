# @package probe.defect_proxy
_target_: grokking.callbacks.probes.rivals.DefectProxy
every: ${probe_every}
radius: 1.0e-3
batch_size: 512
