_target_: hydra_plugins.grokking.Fused
pool: grokking.multirun.execution.cluster.ClusterPool
cluster: slurm  # `local` runs the same path without Slurm.
rows: 128
gpus: 0  # For each task: 0 or 1.
partition: null
account: null
timeout_min: 240
mem_gb: null  # For each task: 8, or 32 with a GPU.
array_parallelism: 64
max_requeues: 20  # After time-outs. Pre-emptions always requeue.
sbatch: {}  # Any other options, such as {qos: long}.
