# @package curriculum.relevant_first
_target_: grokking.callbacks.curricula.RelevantFirst
steps: 10_000
