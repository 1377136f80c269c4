# SPDX-License-Identifier: Apache-2.0
"""Patches for bugs in verl 0.9.1. They apply in a run that names this package in `model.external_lib`, as ours do.

Each waits for the module that it patches, since most of a run's processes never import those.
`shared_prefix` is a speed-up and not a fix, so it applies only in a run that names it too.
"""

from wrapt import register_post_import_hook

from taco_reward.backend import verl_names
from taco_reward.backend.patches import audible

audible.apply()
register_post_import_hook(verl_names.require_for_fast_update, f"{__name__}.shared_prefix.trainer")
register_post_import_hook(f"{__name__}.position_ids:apply", "verl.workers.engine_workers")
register_post_import_hook(f"{__name__}.position_ids:apply", "verl.workers.engine.base")
register_post_import_hook(f"{__name__}.text_only:apply", "verl.models.transformers.qwen2_vl")
register_post_import_hook(f"{__name__}.lora_export:apply", "verl.utils.checkpoint.fsdp_checkpoint_manager")
# Not in `shared_prefix`, since a run may resume an asynchronous trainer's queue with that switched off.
register_post_import_hook(f"{__name__}.stored_pixels:apply", "verl.workers.engine.fsdp.transformer_impl")
