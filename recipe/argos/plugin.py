# SPDX-License-Identifier: Apache-2.0
"""A `verl.plugins` entry point, which every `import verl` runs."""

from taco_reward.backend.rl.registry import register

register("recipe.argos.recipe.Argos", loop="argos_agent", manager="argos")
