# @package analysis.commutators
_target_: grokking.analysis.commutators.Commutators
points: 16
samples: 12
eta: 1.0e-3
pairs: [1, 2, 3, 4, 8, 16, 32]
