# Does shrinking the weights now and then do what weight decay does?
grid:
  - {wd: [0, 1], seed: range(3), steps: 5000}
  - {wd: 0, seed: range(3), steps: 5000, intervention: shrink, intervention.shrink.rate: [0.05, 0.1, 0.2]}
