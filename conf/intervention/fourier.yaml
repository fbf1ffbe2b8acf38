# @package intervention.fourier
_target_: grokking.callbacks.interventions.penalties.FourierPenalty
lam: ${lam:10}
basis: natural  # Or dlog, random, dual.
modes: 5
count: ${fourier_count}
