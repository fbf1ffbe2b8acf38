_target_: grokking.models.mlp.Mlp
width: 128
hidden: 256
layers: 1
