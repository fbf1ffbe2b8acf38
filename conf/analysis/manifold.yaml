# @package analysis.manifold
_target_: grokking.analysis.manifold.Manifold
modes: 5
controls: 10
multiples: [0, 0.5, 1, 2, 4, 8]
