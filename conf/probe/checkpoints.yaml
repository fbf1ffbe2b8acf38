# @package probe.checkpoints
_target_: grokking.callbacks.checkpoints.Checkpoints
ratio: 2
