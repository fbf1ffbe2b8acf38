# @package intervention.orthograd
_target_: grokking.callbacks.stability.OrthogonalGradient
