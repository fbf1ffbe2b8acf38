# @package intervention.orthograd
_target_: grokking.callbacks.interventions.stability.OrthogonalGradient
