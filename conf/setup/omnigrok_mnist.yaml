# @package _global_
# Liu et al. (2023), arXiv:2210.01117, Figure 3. For all of MNIST, add task=arrays task.path=mnist.npz.
defaults:
  - override /model: mnist_mlp
  - override /optimizer: slow_adamw
  - override /task: digits
  - override /probe: [trajectory, defect]
  - _self_

train_size: 1000
init_scale: 8
batch_size: 200
sampling: epochs
loss: mse
wd: 0.01
steps: 100_000
probe_every: 1000
# A thousand images never give 95%.
thresholds: {t90: 0.75, t95: 0.8}
grok_acc: 0.8
early_stop: false
