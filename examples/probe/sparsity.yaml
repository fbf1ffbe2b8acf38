_target_: sparsity.Sparsity
threshold: 0.01
