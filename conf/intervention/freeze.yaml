# @package intervention.freeze
_target_: grokking.callbacks.constraints.Freeze
parameters: ["*attn*"]
