_target_: grokking.optimizers.Lion
beta1: 0.9
beta2: 0.97
