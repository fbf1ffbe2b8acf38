# @package intervention.stablemax
_target_: grokking.callbacks.stability.StableMax
