# @package intervention.decay_to_init
_target_: grokking.callbacks.constraints.DecayToInit
rate: 1
