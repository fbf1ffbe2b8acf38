# @package logger
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  job_type: null
# An option that is null is taken from W&B's own variable, such as WANDB_PROJECT, if that is set.
project: null  # grokking
entity: null
group: null  # The experiment's name, or one made from the sweep's jobs.
name: null  # The run folder's.
tags: null
notes: null
mode: auto  # Online if there is an API key, otherwise offline.
