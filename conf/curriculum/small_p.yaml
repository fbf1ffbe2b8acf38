# @package curriculum.small_p
_target_: grokking.callbacks.curricula.SmallP
p: 31
steps: 10_000
