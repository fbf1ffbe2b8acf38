_target_: grokking.models.decoders.Power
width: 128
heads: 4
hidden: 512
layers: 2
dropout: 0.0
activation: relu
norm: layer
