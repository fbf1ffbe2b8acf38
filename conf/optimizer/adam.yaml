_target_: grokking.optimizers.Adam
beta1: 0.9
beta2: 0.98
eps: 1.0e-8
