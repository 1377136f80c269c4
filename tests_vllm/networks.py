# SPDX-License-Identifier: Apache-2.0
"""What gives the engine its logits: a small model, or a script."""

import torch
from transformers import AutoModelForImageTextToText

from taco_reward.episode.grammar import OUTPUT_END

BABBLE = " and on" * 40


class Model:
    """transformers' forward pass, on the token ids, pixels and position ids that vLLM made."""

    def __init__(self, folder):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()

    def __call__(self, request):
        return self.logits(request.prompt + request.written, request.positions, request.pixels)[-1]

    @torch.no_grad()
    def logits(self, token_ids, positions, pixels):
        inputs = {"input_ids": torch.as_tensor(token_ids)[None], "position_ids": positions[:, None], **pixels}
        return self.model(**inputs, use_cache=False).logits[0]


class Script:
    """Writes one turn after each observation, and answers probes. Only the engine can stop it before the last ends."""

    def __init__(self, codec, turns, a1="A", a2="B"):
        self.codec, self.answers = codec, (a1, a2)
        self.turns = [codec.text(turn) if isinstance(turn, str) else list(turn) for turn in turns]
        self.turns[-1].append(codec.end_id)

    def is_probe(self, request):
        return request.prompt[-len(self.codec.probe_suffix) :] == self.codec.probe_suffix

    def __call__(self, request):
        calls = self.codec.decode(request.prompt).count(OUTPUT_END)
        if self.is_probe(request):
            rest = self.codec.text(f"{self.answers[calls > 0]}</answer>")
        else:
            turn = self.turns[calls]
            rest = next(turn[n:] for n in reversed(range(len(turn))) if not n or request.prompt[-n:] == turn[:n])
        logits = torch.zeros(request.model.config.text_config.vocab_size)
        logits[(rest + self.codec.text(BABBLE))[len(request.written)]] = 100
        return logits
