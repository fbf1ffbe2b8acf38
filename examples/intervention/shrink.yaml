_target_: shrink.Shrink
rate: 0.05
every: 100
