_target_: grokking.optimizers.Muon
beta1: 0.9
beta2: 0.98
eps: 1.0e-8
momentum: 0.95
matrix_lr_ratio: 20
