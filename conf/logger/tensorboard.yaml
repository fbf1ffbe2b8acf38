# @package logger.tensorboard
_target_: lightning.pytorch.loggers.TensorBoardLogger
save_dir: null  # OUT/tensorboard
name: null  # The run folder's.
version: null
prefix: ""
