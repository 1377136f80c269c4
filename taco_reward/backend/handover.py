# SPDX-License-Identifier: Apache-2.0
"""Keys for what passes between our agent loop and a reward manager. Our rollout worker keeps both from verl."""

FOR_REWARD = "for_reward"  # in the loop's extra fields: dropped once the rollout is scored
FOR_EPISODE = "for_episode"  # in the manager's extra info: fields that join the episode's record
FOR_LOG = "for_log"  # there too, if the manager draws: JPEGs that follow the episode's own images
