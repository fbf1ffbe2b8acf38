_target_: grokking.models.decoders.Benchmark
width: 128
heads: 4
hidden: 512
layers: 2
dropout: 0.0
activation: gelu
norm: layer
