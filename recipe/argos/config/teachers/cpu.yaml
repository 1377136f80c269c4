# @package _global_
argos:
  profile: cpu
