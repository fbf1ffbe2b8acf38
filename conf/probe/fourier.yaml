# @package probe.fourier
_target_: grokking.callbacks.fourier.FourierEnergy
modes: 5
