# @package intervention.decay_to_init
_target_: grokking.callbacks.interventions.constraints.DecayToInit
rate: 1
