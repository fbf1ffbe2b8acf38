# @package intervention.egd
_target_: grokking.callbacks.interventions.egalitarian.Egalitarian
rank: null  # The exact SVD.
floor: 1.0e-9
