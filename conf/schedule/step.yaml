# @package schedule.step
_target_: grokking.training.schedules.Jump
steps: 1000  # The last step at the configured value.
final: 0
of: lr  # Or wd, clip, lam, or an option such as intervention.grokfast.gain.
