defaults:
  - adamw
  - _self_

beta2: 0.999
