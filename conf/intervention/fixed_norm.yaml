# @package intervention.fixed_norm
_target_: grokking.callbacks.interventions.constraints.FixedNorm
