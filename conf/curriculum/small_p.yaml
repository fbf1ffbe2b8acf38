# @package curriculum.small_p
_target_: grokking.callbacks.interventions.curricula.SmallP
p: 31
steps: 10_000
