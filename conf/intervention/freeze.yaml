# @package intervention.freeze
_target_: grokking.callbacks.interventions.constraints.Freeze
parameters: ["*attn*"]
