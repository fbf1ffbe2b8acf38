# @package probe.rank
_target_: grokking.callbacks.fourier.EffectiveRank
