# @package analysis.pca
_target_: grokking.analysis.spectra.TrajectoryPca
windows: [3200]
walks: 100
