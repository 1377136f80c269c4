# SPDX-License-Identifier: Apache-2.0
"""Gives verl's update from less work: a prompt once for its group, no token without a gradient, and no repeated pass.

Any run switches it on by naming this package in `actor_rollout_ref.model.external_lib`. `rollout` stores a prompt's
pixels once, `trainer` keeps a group on one worker, and `engine` runs what is left of it as one packed row.
"""

from wrapt import register_post_import_hook

register_post_import_hook(f"{__name__}.rollout:apply", "verl.experimental.agent_loop.agent_loop")
register_post_import_hook(f"{__name__}.trainer:apply", "verl.trainer.ppo.v1.trainer_base")
register_post_import_hook(f"{__name__}.engine:apply", "verl.workers.engine.fsdp.transformer_impl")
