# @package probe.first_passage
_target_: grokking.callbacks.probes.rivals.FirstPassage
kappa: 1.0
critical: null  # The squared norm at which this model groks.
