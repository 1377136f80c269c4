# SPDX-License-Identifier: Apache-2.0
"""From finished episodes to OpenAI's completions and chunks."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from taco_reward.episode.record import Episode
from taco_reward.rewards.verified import prose_sample
from taco_reward.tokens.codec import Prompt
from taco_reward.tokens.grammar import CONTROL_TOKEN, THINK_END
from taco_reward.tokens.grounded import GroundedPrompt
from taco_reward.verifier.claims import parse_claims, reasoning_of
from taco_reward.verifier.notations import as_tags


@dataclass(frozen=True)
class Choice:
    index: int
    message: dict[str, Any]
    finish_reason: str
    tokens: int  # that the model wrote


def message_of(episode: Episode, prompt: Prompt, stop: Sequence[str], wants_json: bool) -> dict[str, Any]:
    """`stop` ends the answer. In the reasoning it would end an episode that has not yet answered."""
    answer = _json_answer(episode) if wants_json else episode.answer
    ends = [answer.index(text) for text in stop if text and text in answer]
    reasoning = reasoning_of(prose_sample(episode, prompt.problem).response)
    return {
        "content": answer[: min(ends, default=None)],
        "reasoning": reasoning,
        "calls": [call.model_dump(mode="json") | {"tool": call.tool} for call in episode.calls],
        "points": list(_points(reasoning, prompt)),
        "well_formed": episode.well_formed,
    }


def _json_answer(episode: Episode) -> str:
    """The client will parse it. A model that is told to write JSON often fences it, or leaves out the answer's tags."""
    text = episode.answer or CONTROL_TOKEN.sub("", episode.response().rpartition(THINK_END)[2]).strip()
    text = re.sub(r"\A```(?i:json)?|```\Z", "", text).strip()
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return episode.answer
    return text


def _points(reasoning: str, prompt: Prompt) -> Iterator[dict[str, Any]]:
    """In the pixels of the images as they were sent, whatever frame the model points in."""
    sizes = [image.size for image in prompt.originals]
    sizes, extents = (prompt.sizes, prompt.extents) if isinstance(prompt, GroundedPrompt) else (sizes, sizes)
    for claim in parse_claims(as_tags(reasoning, pairs=isinstance(prompt, GroundedPrompt))):
        if claim.x is not None and claim.y is not None and 1 <= claim.image <= len(sizes):
            (width, height), (right, bottom) = sizes[claim.image - 1], extents[claim.image - 1]
            x, y = round(claim.x * width / right, 1), round(claim.y * height / bottom, 1)
            yield {"label": claim.label, "x": x, "y": y, "image": claim.image}


@dataclass(frozen=True)
class Reply:
    """What all the parts of one response share."""

    model: str
    prompt_tokens: int
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def completion(self, choices: Sequence[Choice]) -> dict[str, Any]:
        listed = [_choice(c.index, c.finish_reason, message={"role": "assistant", **c.message}) for c in choices]
        return self._object("chat.completion", listed) | {"usage": self._usage(choices)}

    def chunk(self, index: int, delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
        return self._object("chat.completion.chunk", [_choice(index, finish_reason, delta=delta)])

    def usage_chunk(self, choices: Sequence[Choice]) -> dict[str, Any]:
        return self._object("chat.completion.chunk", []) | {"usage": self._usage(choices)}

    def _object(self, kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices}

    def _usage(self, choices: Sequence[Choice]) -> dict[str, int]:
        read, written = self.prompt_tokens, sum(choice.tokens for choice in choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _choice(index: int, finish_reason: str | None, **content: Any) -> dict[str, Any]:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}
