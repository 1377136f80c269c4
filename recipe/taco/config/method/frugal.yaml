# @package _global_
# `+method=frugal`: the paper's rule, and a lower reward for a call that the model made although it knew the answer.
taco:
  terms:
    call_cost:
      _target_: taco_reward.rewards.call_cost.redundant_calls
      weight: 0.4
