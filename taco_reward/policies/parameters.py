# SPDX-License-Identifier: Apache-2.0
"""A request as vLLM's sampling parameters, whether it goes to `vllm serve` or to verl's rollout server."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from taco_reward.episode.policy import Request


def sampling_parameters(request: Request, decode: Callable[[list[int]], str]) -> dict[str, Any]:
    # After half a character, vLLM 0.24.0 takes the whole prompt for new text, finds our tags, and stops at once.
    # The episode loop cuts at them anyway.
    is_whole = not decode(request.token_ids[-4:]).endswith("\ufffd")
    return {
        **asdict(request.sampling),
        "max_tokens": request.max_tokens,
        "stop": list(request.stop) if is_whole else [],
        "skip_special_tokens": False,  # or a tag that is a special token would never stop a turn
    }
