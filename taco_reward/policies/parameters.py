# SPDX-License-Identifier: Apache-2.0
"""A request as vLLM's sampling parameters, whether it goes to `vllm serve` or to verl's rollout server."""

from collections.abc import Callable
from typing import Any

from taco_reward.episode.policy import GREEDY, Request

_IF_SET = ("presence_penalty", "frequency_penalty", "repetition_penalty", "min_p")  # or verl's own would be lost


def sampling_parameters(request: Request, decode: Callable[[list[int]], str]) -> dict[str, Any]:
    # After half a character, vLLM 0.24.0 takes the whole prompt for new text, finds our tags, and stops at once.
    # The episode loop cuts at them anyway.
    is_whole = not decode(request.token_ids[-4:]).endswith("\ufffd")
    sampling = vars(request.sampling)
    return {
        **{name: sampling[name] for name in ("temperature", "top_p", "top_k")},
        **{name: sampling[name] for name in _IF_SET if sampling[name] != getattr(GREEDY, name)},
        "max_tokens": request.max_tokens,
        "stop": list(request.stop) if is_whole else [],
        "skip_special_tokens": False,  # or a tag that is a special token would never stop a turn
    }
