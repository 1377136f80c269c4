defaults:
  - fields
  - _self_

profile: gpu
