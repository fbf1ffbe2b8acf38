# @package intervention.svd
_target_: grokking.callbacks.interventions.penalties.SvdPenalty
lam: ${lam:1}
rank: 5
