# @package analysis.robustness
_target_: grokking.analysis.robustness.Robustness
points: 6
bits: [2, 3, 4, 5]
sizes: [0.1, 0.2, 0.4, 0.8]
