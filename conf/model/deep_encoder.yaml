defaults:
  - encoder
  - _self_

layers: 3
