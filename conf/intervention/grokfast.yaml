# @package intervention.grokfast
_target_: grokking.callbacks.grokfast.Grokfast
alpha: 0.98
gain: 2
