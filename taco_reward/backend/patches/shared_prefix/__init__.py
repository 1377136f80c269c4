# SPDX-License-Identifier: Apache-2.0
"""Computes a group's prompt once, and not once for each rollout, in verl's training of Qwen2.5-VL and Qwen3-VL.

Any run switches it on by naming this package in `actor_rollout_ref.model.external_lib`. `rollout` processes and
stores the pixels once, `placement` keeps a group on one worker, and `engine` runs it as one packed row.
"""

from wrapt import register_post_import_hook

register_post_import_hook(f"{__name__}.rollout:apply", "verl.experimental.agent_loop.agent_loop")
register_post_import_hook(f"{__name__}.placement:apply", "verl.trainer.ppo.v1.trainer_base")
register_post_import_hook(f"{__name__}.engine:apply", "verl.workers.engine.fsdp.transformer_impl")
