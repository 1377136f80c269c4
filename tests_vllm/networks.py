# SPDX-License-Identifier: Apache-2.0
"""A script that gives the engine its logits, for responses that no small model could be made to write."""

import torch

from taco_reward.dialects.traces import encode_output
from taco_reward.tokens.grammar import OUTPUT_END

BABBLE = " and on" * 40


class Script:
    """Writes one turn after each observation, and answers probes. Only the engine can stop it before the last ends."""

    def __init__(self, codec, turns, a1="A", a2="B"):
        self.codec, self.answers = codec, (a1, a2)
        rests = ["", *[encode_output(codec, "").rest] * (len(turns) - 1)]  # the model ends an observation's tag
        self.turns = [
            codec.text(rest + turn) if isinstance(turn, str) else [*codec.text(rest), *turn]
            for rest, turn in zip(rests, turns, strict=True)
        ]
        self.turns[-1].append(codec.end_id)

    def is_probe(self, request):
        return self.codec.decode(request.prompt[-8:]).endswith("<answer")

    def __call__(self, request):
        calls = self.codec.decode(request.prompt).count(OUTPUT_END.removesuffix(">"))
        if self.is_probe(request):
            rest = self.codec.text(f">{self.answers[calls > 0]}</answer>")
        else:
            turn = self.turns[calls]
            rest = next(turn[n:] for n in reversed(range(len(turn))) if not n or request.prompt[-n:] == turn[:n])
        logits = torch.zeros(request.model.config.text_config.vocab_size)
        logits[(rest + self.codec.text(BABBLE))[len(request.written)]] = 100
        return logits
