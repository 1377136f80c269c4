# SPDX-License-Identifier: Apache-2.0
"""Gives the fields of verl's `tool_agent` loop their meaning in ours, and names those that have none."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from taco_reward.backend.checks import Rule, fill, given
from taco_reward.errors import ConfigError

MULTI_TURN = "actor_rollout_ref.rollout.multi_turn"
VERLS_MAX_PIXELS = 16384 * 28 * 28  # of an image in its own loops, by qwen_vl_utils
_FILES = {"tool_config_path": None, "function_tool_path": None}
_OUTPUT = {"max_tool_response_length": 256, "tool_response_truncate_side": "middle"}
_TURNS = {"max_assistant_turns": None, "max_user_turns": None, "max_parallel_calls": 1}


def _unread(defaults: dict[str, Any], advice: str) -> dict[str, Rule]:
    return {f"{MULTI_TURN}.{name}": ((default, None), advice) for name, default in defaults.items()}


_NEVER_READ = _unread({"num_repeat_rollouts": None}, "Use actor_rollout_ref.rollout.n.") | _unread(
    {"use_inference_chat_template": False, "tokenization_sanity_check_mode": "strict"}, "We tokenise an episode once."
)
UNREAD_WITHOUT_TOOLS = _NEVER_READ | _unread(_FILES | _OUTPUT | _TURNS, "This recipe has no tools.")


def unread_with_tools(config: DictConfig) -> dict[str, Rule]:
    if given(config, MULTI_TURN).keys() & _FILES.keys():
        return _NEVER_READ
    output = _unread(_OUTPUT, "Use taco.sandbox.max_output_chars.")
    return _NEVER_READ | output | _unread({"format": "hermes"}, "Use taco.dialect.")


def adopt_tools(config: DictConfig) -> None:
    """Fill in `taco.*` from verl's tools and its limits on turns."""
    fields = given(config, MULTI_TURN)
    turns = {"max_user_turns": 0, "max_assistant_turns": 1}  # the model has one more turn than it has turns with calls
    limits = [fields[name] - more for name, more in turns.items() if fields.get(name)]
    if limits:
        ours = OmegaConf.select(config, "taco.max_calls")
        if isinstance(ours, int):
            limits.append(ours)
        OmegaConf.update(config, "taco.max_calls", min(limits), force_add=True)
    if fields.get("max_parallel_calls", 1) != 1:
        fill(config, "taco.max_parallel_calls", fields["max_parallel_calls"])
    files = {name: _anchored(fields[name]) for name in _FILES if name in fields}
    if files:
        fill(config, "taco.tools.verl", files | {name: fields.get(name) for name in _OUTPUT})
        if OmegaConf.select(config, "data.custom_cls.path"):
            # It may hand a tool its own copy of the image, to which the model's pixel coordinates must then fit.
            fill(config, "taco.max_pixels", VERLS_MAX_PIXELS)
        is_hermes = fields.get("format", "hermes") in ("hermes", "qwen3_coder")  # which the chat template tells apart
        if not (is_hermes or OmegaConf.select(config, "taco.dialect")):
            raise ConfigError(f"{MULTI_TURN}.format={fields['format']}: use hermes, or name a taco.dialect for it.")


def _anchored(path: str) -> str:
    """verl also looks for a relative path inside its own package."""
    file = Path(path).expanduser()
    return str(file.absolute()) if file.exists() else path
