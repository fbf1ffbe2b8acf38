_target_: grokking.models.mlp.Mlp
width: 128
hidden: 256
layers: 1
dropout: 0.0
activation: relu
norm: none
curvature: 1.0  # The ε of activation=quadratic.
one_hot: false
bias: true
head: linear  # linear, no_bias or mean
init_std: null
output_scale: 1.0
centred: false
