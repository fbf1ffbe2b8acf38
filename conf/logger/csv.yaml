# @package logger.csv
_target_: lightning.pytorch.loggers.CSVLogger
save_dir: null  # OUT/csv
name: null  # The run folder's.
version: null
prefix: ""
