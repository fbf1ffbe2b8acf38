# @package probe.rank
_target_: grokking.callbacks.probes.fourier.EffectiveRank
