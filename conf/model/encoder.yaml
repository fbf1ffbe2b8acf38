_target_: grokking.models.encoder.Encoder
width: 128
heads: 4
hidden: 256
layers: 2
dropout: 0.0
activation: gelu
norm: layer
