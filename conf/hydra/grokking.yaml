# Hydra's own settings. They are not in config.yaml, whose choices an experiment could not override.
defaults:
  - override launcher: fused
  - override sweeper: grid
  - override output: under_out
  - override hydra_logging: none
  - override job_logging: none

job:
  name: train
