# @package intervention.spectral
_target_: grokking.callbacks.interventions.penalties.SpectralPenalty
lam: ${lam:1}
