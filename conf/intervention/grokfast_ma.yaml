# @package intervention.grokfast_ma
_target_: grokking.callbacks.interventions.grokfast.GrokfastAverage
length: 100
gain: 5
