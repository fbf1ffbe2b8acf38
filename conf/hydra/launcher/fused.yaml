_target_: grokking.multirun.execution.pools.LocalPool
workers: null  # One for each core or GPU, as far as memory allows.
rows: 128  # The most runs that train together.
