# @package intervention.online_dim
_target_: grokking.callbacks.interventions.penalties.OnlineDim
lam: ${lam:1}
period: 500
