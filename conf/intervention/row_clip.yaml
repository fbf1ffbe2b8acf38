# @package intervention.row_clip
_target_: grokking.callbacks.interventions.constraints.RowClip
norm: 2
rescale: all  # Or ends.
