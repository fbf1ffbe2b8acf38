# @package intervention.grokfast
_target_: grokking.callbacks.interventions.grokfast.Grokfast
alpha: 0.98
gain: 2
