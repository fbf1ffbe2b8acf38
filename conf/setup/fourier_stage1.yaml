# @package _global_
# Stage 1 of the Fourier study, whose baseline groks where that of the later stages stalls.
defaults:
  - fourier
  - _self_

wd: 0.3  # A median t95 of 17,440 at wd 1, scaled as 1 / wd to the published 55,000.
steps: 150_000
tail: 5000  # Well past grokking, to have grokked snapshots to average.
