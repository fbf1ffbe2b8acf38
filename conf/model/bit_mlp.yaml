defaults:
  - mlp
  - _self_

width: 1
