# SPDX-License-Identifier: Apache-2.0
"""Gives the fields of verl's `tool_agent` loop their meaning in ours. `follow_checkpoint` and the checks call it."""

from pathlib import Path

from omegaconf import OmegaConf

from taco_reward.backend.checks import Rule, fill
from taco_reward.backend.recipe import Recipe, given
from taco_reward.errors import ConfigError

MULTI_TURN = "actor_rollout_ref.rollout.multi_turn"
_FILES = {"tool_config_path": None, "function_tool_path": None}
_OUTPUT = {"max_tool_response_length": 256, "tool_response_truncate_side": "middle"}
_TURNS = {"max_assistant_turns": None, "max_user_turns": None, "max_parallel_calls": 1}
_NEVER_READ = {
    "use_inference_chat_template": (False, "We tokenise an episode once."),
    "tokenization_sanity_check_mode": ("strict", "We tokenise an episode once."),
    "num_repeat_rollouts": (None, "Use actor_rollout_ref.rollout.n."),
}


def has_own_loop(recipe: Recipe) -> bool:
    """Argos also scores the rollouts of verl's loops, on the user's own prompts."""
    return recipe.config.actor_rollout_ref.rollout.agent.default_agent_loop == f"{recipe.name}_agent"


def adopt_verls_fields(recipe: Recipe) -> None:
    """Fill in the recipe's own fields. This comes first, so that what the user sets wins over a checkpoint."""
    config, fields = recipe.config, given(recipe.config, MULTI_TURN)
    if (options := given(config, "data.apply_chat_template_kwargs")) and (not recipe.is_rl or has_own_loop(recipe)):
        fill(config, f"{recipe.name}.chat_template_kwargs", options)
    if recipe.name != "taco":
        return
    turns = {"max_user_turns": 0, "max_assistant_turns": 1}  # the model has one more turn than it has turns with calls
    if limits := [fields[name] - more for name, more in turns.items() if fields.get(name)]:
        ours = OmegaConf.select(config, "taco.max_calls")
        OmegaConf.update(config, "taco.max_calls", min(limits + [ours] * isinstance(ours, int)), force_add=True)
    if fields.get("max_parallel_calls", 1) != 1:
        fill(config, "taco.max_parallel_calls", fields["max_parallel_calls"])
    if files := {name: _anchored(fields[name]) for name in _FILES if name in fields}:
        fill(config, "taco.tools.verl", files | {name: fields.get(name) for name in _OUTPUT})
        is_hermes = fields.get("format", "hermes") in ("hermes", "qwen3_coder")  # which the chat template tells apart
        if not (is_hermes or OmegaConf.select(config, "taco.dialect")):
            raise ConfigError(f"{MULTI_TURN}.format={fields['format']}: use hermes, or name a taco.dialect for it.")


def unread_fields(recipe: Recipe) -> dict[str, Rule]:
    fields = dict(_NEVER_READ)
    if recipe.name != "taco":
        fields |= {name: (value, "This recipe has no tools.") for name, value in (_FILES | _OUTPUT | _TURNS).items()}
    elif not given(recipe.config, MULTI_TURN).keys() & _FILES.keys():
        fields |= {name: (value, "Use taco.sandbox.max_output_chars.") for name, value in _OUTPUT.items()}
        fields["format"] = ("hermes", "Use taco.dialect.")
    return {f"{MULTI_TURN}.{name}": ((default, None), advice) for name, (default, advice) in fields.items()}


def _anchored(path: str) -> str:
    """verl also looks for a relative path inside its own package."""
    return str(file.absolute()) if (file := Path(path).expanduser()).exists() else path
