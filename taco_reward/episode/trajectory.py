# SPDX-License-Identifier: Apache-2.0
"""The tokens of a response, with a segment for each. The loop or a written trace fills it, and a trainer reads it."""

from dataclasses import dataclass, field, replace
from itertools import groupby

from PIL.Image import Image

from taco_reward.credit import Segment
from taco_reward.episode.record import Span
from taco_reward.tokens.codec import Codec, Encoded, Observation, Prompt


@dataclass
class Trajectory:
    prompt: Prompt
    token_ids: list[int] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)

    @property
    def crops(self) -> list[Image]:
        return [view for observation in self.observations for view in observation.views]

    def write(self, token_ids: list[int], segment: Segment, log_probs: list[float] | None = None) -> None:
        self.token_ids += token_ids
        self.segments += [segment] * len(token_ids)
        self.log_probs += log_probs or [0.0] * len(token_ids)

    def observe(self, observation: Observation) -> None:
        self.write(observation.token_ids, Segment.OTHER)
        self.observations.append(observation)

    def close_observation(self, codec: Codec) -> None:
        """Write the rest of the last observation's tag, which the model has not."""
        last = self.observations[-1]
        self.write(codec.text(last.rest), Segment.OTHER)
        self.observations[-1] = replace(last, rest="")

    def cut(self, length: int) -> None:
        """Drop the latest tokens. Observations are never cut."""
        del self.token_ids[length:], self.segments[length:], self.log_probs[length:]

    def context(self, length: int | None = None) -> Encoded:
        """The prompt and the response up to `length`, which must not lie before any observation."""
        return Encoded(self.prompt.token_ids + self.token_ids[:length], self.prompt.views + self.crops)

    def spans(self, codec: Codec) -> list[Span]:
        spans = []
        for segment, run in groupby(zip(self.segments, self.token_ids, strict=True), key=lambda pair: pair[0]):
            token_ids = [token for _, token in run]
            text = codec.decode([token for token in token_ids if token != codec.image_token_id])
            spans.append(Span(segment=segment, tokens=len(token_ids), text=text))
        # An observation's text holds its whole tags, although the tokens on either side may spell a part of them.
        places = (n for n, span in enumerate(spans) if span.segment == Segment.OTHER)
        for n, observation in zip(places, self.observations, strict=False):
            spans[n - 1].text = spans[n - 1].text.removesuffix(observation.begun)
            spans[n].text = observation.begun + spans[n].text + observation.rest
            for after in spans[n + 1 : n + 2]:
                after.text = after.text.removeprefix(observation.rest)
        return spans
