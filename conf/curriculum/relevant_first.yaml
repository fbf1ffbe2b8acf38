# @package curriculum.relevant_first
_target_: grokking.callbacks.interventions.curricula.RelevantFirst
steps: 10_000
