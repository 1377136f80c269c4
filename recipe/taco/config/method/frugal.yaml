# @package _global_
# `+method=frugal`: calls are charged where the model is right without them, and encouraged where it is wrong.
taco:
  credit: taco_reward.episode.frugality.Frugal
  use_ogar: false
