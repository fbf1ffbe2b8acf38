_target_: hydra_plugins.grokking.Fused
pool: grokking.multirun.execution.pools.LocalPool
workers: null  # One for each core or GPU, as far as memory allows.
rows: 128  # The most runs that train together.
