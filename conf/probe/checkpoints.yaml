# @package probe.checkpoints
_target_: grokking.callbacks.probes.checkpoints.Checkpoints
ratio: 2
