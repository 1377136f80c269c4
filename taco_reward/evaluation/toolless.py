# SPDX-License-Identifier: Apache-2.0
"""TACO with the tool off: a prompt that offers none, and an answer from a model that reaches for it anyway."""

import re
from dataclasses import dataclass, replace
from importlib.resources import files

from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Completion, Policy, Request, Sampling
from taco_reward.episode.probes import ask_for_answer, finish_tag
from taco_reward.episode.protocols import Dialect, ToolCall
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import ConfigError
from taco_reward.tokens.codec import Codec, Prompt
from taco_reward.tokens.grammar import ANSWER, CODE, THINK_END, TOOL_CALL
from taco_reward.tokens.prompt import ASK_FOR_ANSWER, LIST_IMAGES, POINTS, TEMPLATE_FILE, load_template

TEMPLATE = "$question\n\nReason inside <think></think>, then give only the final answer inside <answer></answer>."
_ASK_FOR_POINTS = (
    '\nAs you reason, cite each thing that you rely on with a point on it: <point x="120" y="80">what it is</point>. '
    'Points are in these sizes, from the top left. With several images, add image="2" for the second.\n$images'
)
_TOOL_WORDS = re.compile("python|sandbox", re.IGNORECASE)


def toolless_template(model: str, path: str | None = None) -> str:
    """One of our templates without its offer of the tool, or the user's own if it makes none."""
    template = load_template(model, path)
    default = files("taco_reward.tokens") / TEMPLATE_FILE.format(recipe="taco")
    if template == default.read_text(encoding="utf-8").strip():
        return TEMPLATE
    if template == LIST_IMAGES:
        return ASK_FOR_ANSWER
    if template == load_template(model, POINTS):
        return TEMPLATE + _ASK_FOR_POINTS
    if CODE in template or (not path and _TOOL_WORDS.search(template)):
        raise ConfigError(
            f"The tool is off, but the template {path or f'saved with {model}'} offers it. "
            "Copy it, take the offer out, and name the copy in taco.prompt_template."
        )
    return template


class ToollessRunner(EpisodeRunner):
    async def run(self, policy: Policy, prompt: Prompt, sampling: Sampling) -> tuple[Episode, Trajectory]:
        opening = TOOL_CALL if self.config.dialect_name == "hermes" else CODE
        return await super().run(_Toolless(policy, self.codec, self.dialect, opening), prompt, sampling)


@dataclass(frozen=True)
class _Toolless:
    """Where a call would begin, the answer begins, as in the probe a1.

    Left alone, the episode would end there with no answer, and the score would measure the habit of calling.
    """

    policy: Policy
    codec: Codec
    dialect: Dialect
    opening: str  # of a call

    async def generate(self, request: Request) -> Completion:
        first = await self.policy.generate(replace(request, stop=(self.opening,)))
        if not (call := self.codec.find(first.token_ids, self.opening)):
            return first
        thought, turn = first.token_ids[: call.start], self.codec.decode(first.token_ids)
        cut, cue = self.dialect.probe([turn], ToolCall("", {}, turn.index(self.opening), len(turn)))
        written, rest = ask_for_answer(self.codec, first.token_ids, cut, cue)
        endings = (THINK_END, ANSWER) if self.opening == CODE else (ANSWER,)  # a Hermes call follows the thought
        has_ended = any(tag in self.codec.decode(thought) for tag in endings)
        if has_ended or self.codec.media_ids.intersection(thought) or len(written) >= request.max_tokens:
            return first
        request = replace(request, token_ids=request.token_ids + written, max_tokens=request.max_tokens - len(written))
        return Completion(written + (await finish_tag(self.policy.generate, self.codec, request, rest)).token_ids)
