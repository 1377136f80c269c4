# SPDX-License-Identifier: Apache-2.0
"""Every name of verl's that we wrap, override, assign or read although verl does not offer it, and why.

After a rename in verl, an override or an assignment would silently stop applying. So `doctor` checks them, and so does
the start of a run, in a process that has loaded these modules anyway. `NAME=` is an attribute that `__init__` sets.
"""

import inspect
from pkgutil import resolve_name

from taco_reward.errors import ConfigError

_LOOPS = "verl.experimental.agent_loop.agent_loop"
_WORKER = "verl.trainer.ppo.v1.agent_loop_tq:AgentLoopWorkerTQ.__ray_actor_class__"
_TRAINER = "verl.trainer.ppo.v1.trainer_base"
_FSDP = "verl.workers.engine.fsdp.transformer_impl"
_SFT = "verl.trainer.sft_trainer:SFTTrainer"

PATCHES = {
    "verl.workers.engine_workers:maybe_fix_3d_position_ids": "to keep position ids whole",
    "verl.workers.engine.base:maybe_fix_3d_position_ids": "to keep position ids whole",
    "verl.models.transformers.qwen2_vl:_get_input_embeds": "to take a micro-batch without images",
    "verl.utils.checkpoint.fsdp_checkpoint_manager:get_fsdp_full_state_dict": "to merge LoRA into the export",
    "verl.utils.transferqueue_utils:_async_meta_to_realdata": "to fetch a prompt's stored pixels",
    f"{_FSDP}:extract_multi_modal_inputs": "to join those pixels to a row's own",
    "verl.utils.tracking:FileLogger": "to keep the logged steps on a resume",
}
WORKERS = {
    f"{_WORKER}._run_prompt": "to process a group's images once",
    f"{_WORKER}._run_agent_loop": "to choose a rollout's loop and server, and to note why it was lost",
    f"{_WORKER}._agent_loop_postprocess": "to process pixels in a thread",
    f"{_WORKER}._compute_multi_modal_inputs": "to take images from token ids",
}
RL = {
    f"{_LOOPS}:_agent_loop_registry": "to name our loops without importing them, and to list the others",
    f"{_TRAINER}:PPOTrainer._add_prompts_to_generate": "as the bound method through which a sampler finds its trainer",
    f"{_TRAINER}:create_rl_dataset": "to check the rows of the user's own dataset",
    f"{_TRAINER}:PPOTrainer._val_metrics_update": "to count no lost rollout as a wrong answer",
    f"{_TRAINER}:PPOTrainer.checkpoint_callback=": "to save our settings with a checkpoint",
}
COLD_START = {
    f"{_SFT}._build_dataset": "to train on our traces",
    f"{_SFT}._build_dataloader": "to make pixels one step ahead",
    f"{_SFT}._build_ckpt_handler": "to save our settings with a checkpoint",
}
CPU = {
    f"{_FSDP}:FSDPEngine._build_fsdp_module": "to build a model without an accelerator",
    "verl.workers.rollout.base:_ROLLOUT_REGISTRY": "to name our rollout engine",
    "verl.workers.rollout.replica:RolloutReplica._server_address=": "to hand over our server",
    "verl.workers.rollout.replica:RolloutReplica._server_handle=": "to hand over our server",
    "verl.utils.distributed:initialize_global_process_group_ray": "to choose gloo",
}
FAST_UPDATE = {
    f"{_LOOPS}:AgentLoopManager._init_agent_loop_workers": "to mix our methods into its workers",
    f"{_LOOPS}:LLMServerClient.generate": "to send a group to one server",
    f"{_TRAINER}:PPOTrainer._step_once": "to clear stored pixels",
    f"{_TRAINER}:PPOTrainer._balance_batch": "to keep a group on one worker",
    f"{_TRAINER}:PPOTrainer._compute_old_log_prob": "to drop a pass that the update repeats",
    f"{_TRAINER}:compute_rollout_correction_and_add_to_batch": "to do without that pass",
    f"{_TRAINER}:PPOTrainer._update_actor": "to deal the rows again by their advantages",
    "verl.single_controller.base.worker_group:WorkerGroup._dispatch_info=": "to count the data-parallel workers",
    f"{_FSDP}:FSDPEngine.forward_backward_batch": "to plan each pass",
    f"{_FSDP}:prepare_micro_batches": "to split a batch by that plan",
    f"{_FSDP}:FSDPEngineWithLMHead.prepare_model_inputs": "to pack a group into one row",
    f"{_FSDP}:FSDPEngineWithLMHead.prepare_model_outputs": "to unpack it",
    f"{_FSDP}:FSDPEngine.compute_entropy_from_logits=": "to measure the entropy in chunks",
    f"{_FSDP}:FSDPEngine._autocast_dtype=": "to know how much rounding to allow",
    f"{_FSDP}:FSDPEngine._qat_enabled=": "to step aside under quantisation-aware training",
}
ALL = PATCHES | WORKERS | RL | COLD_START | CPU | FAST_UPDATE


def require(names: dict[str, str], advice: str = "Install verl 0.9.1.") -> None:
    missing = [f"\n  {name.rstrip('=')}, {reason}" for name, reason in names.items() if not _exists(name)]
    if missing:
        raise ConfigError(f"This verl lacks names that we use:{''.join(missing)}\n{advice}")


def require_for_fast_update(_: object) -> None:
    """An import hook, since a run that names only the fast update meets none of our other checks."""
    require(PATCHES | WORKERS | FAST_UPDATE, "Install verl 0.9.1, or switch the shared prefix off.")


def _exists(name: str) -> bool:
    try:
        if name.endswith("="):
            owner, _, attribute = name.rstrip("=").rpartition(".")
            return attribute in inspect.unwrap(resolve_name(owner).__init__).__code__.co_names
        resolve_name(name)
    except (ModuleNotFoundError, AttributeError):
        return False
    return True
