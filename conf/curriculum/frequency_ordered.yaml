# @package curriculum.frequency_ordered
_target_: grokking.callbacks.interventions.curricula.FrequencyOrdered
steps: 10_000
stages: 5
