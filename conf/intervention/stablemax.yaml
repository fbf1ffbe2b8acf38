# @package intervention.stablemax
_target_: grokking.callbacks.interventions.stability.StableMax
