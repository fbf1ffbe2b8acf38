_target_: grokking.models.transformer.Transformer
width: 128
heads: 4
hidden: 512
layers: 1
dropout: 0.0
activation: relu
norm: none
