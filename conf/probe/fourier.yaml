# @package probe.fourier
_target_: grokking.callbacks.probes.fourier.FourierEnergy
modes: 5
