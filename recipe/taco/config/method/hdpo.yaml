# @package _global_
# `+method=hdpo`: GRPO, and among a group's right rollouts those with fewer calls rank higher. It takes no probes.
taco:
  credit: taco_reward.episode.frugality.Hdpo
  probes: false
