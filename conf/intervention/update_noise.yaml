# @package intervention.update_noise
_target_: grokking.callbacks.noise.UpdateNoise
sigma: 1
