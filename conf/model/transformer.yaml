_target_: grokking.models.transformer.Transformer
width: 128
heads: 4
hidden: 512
layers: 1
