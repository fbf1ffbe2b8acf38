# @package probe.alignment
_target_: grokking.callbacks.probes.alignment.Alignment
every: ${probe_every}
span: ${eval_every}
samples: 12
eta: 1.0e-3
