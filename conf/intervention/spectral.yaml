# @package intervention.spectral
_target_: grokking.callbacks.penalties.SpectralPenalty
lam: ${lam:1}
