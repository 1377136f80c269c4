# SPDX-License-Identifier: Apache-2.0
"""A `verl.plugins` entry point, which every `import verl` runs."""

from wrapt import register_post_import_hook

from taco_reward.backend.rl.registry import register

register("recipe.taco.recipe.Taco", loop="taco_agent", manager="dapr")
register_post_import_hook("recipe.taco.estimator:register", "verl.trainer.ppo.core_algos")
