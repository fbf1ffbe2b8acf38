# @package schedule.cosine
_target_: grokking.training.schedules.Cosine
steps: ${steps}
final: 0
of: lr  # Or wd, clip, lam, or an option such as intervention.grokfast.gain.
