# @package probe.trajectory
_target_: grokking.callbacks.trajectory.TrajectoryProbe
snapshots: 64
parameters: ["*"]
until: null
