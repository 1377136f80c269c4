defaults:
  - fields
  - _self_

profile: cpu
