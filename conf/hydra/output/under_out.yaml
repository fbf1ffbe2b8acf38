# @package hydra
run:
  dir: ${grokking.path:${out}}/hydra/${now:%Y-%m-%d_%H-%M-%S_%f}
sweep:
  dir: ${grokking.path:${out}}/hydra/${now:%Y-%m-%d_%H-%M-%S_%f}
  subdir: ${hydra.job.num}
