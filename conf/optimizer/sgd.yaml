_target_: grokking.optimizers.Sgd
momentum: 0.9
