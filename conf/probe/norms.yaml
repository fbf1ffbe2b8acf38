# @package probe.norms
_target_: grokking.callbacks.progress.Norms
