# @package intervention.dual
_target_: grokking.callbacks.interventions.penalties.FourierPenalty
lam: ${lam:10}
basis: dual
modes: 5
count: ${fourier_count}
