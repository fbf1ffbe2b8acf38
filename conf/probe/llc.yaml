# @package probe.llc
_target_: grokking.callbacks.probes.landscape.LearningCoefficient
every: 1000
chains: 2
draws: 100
burn_in: 100
epsilon: 1.0e-5
n_beta: 82  # B / ln B for batches of 512.
gamma: 1000
