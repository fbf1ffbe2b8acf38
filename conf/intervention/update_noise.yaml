# @package intervention.update_noise
_target_: grokking.callbacks.interventions.noise.UpdateNoise
sigma: 1
