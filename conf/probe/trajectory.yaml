# @package probe.trajectory
_target_: grokking.callbacks.probes.trajectory.TrajectoryProbe
snapshots: 64
parameters: ["*"]
until: null
