# @package schedule.linear
_target_: grokking.training.schedules.Linear
steps: ${steps}
final: 0
of: lr  # Or wd, clip, lam, or an option such as intervention.grokfast.gain.
