# @package _global_
# `+method=frugal`: a call that the model made although it knew the answer is charged what the batch's calls earned.
taco:
  credit: taco_reward.episode.frugality.Frugal
  use_ogar: false
