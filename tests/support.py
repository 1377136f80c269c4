# SPDX-License-Identifier: Apache-2.0
"""A policy that plays a script, and other small things that tests share."""

import asyncio
import io

from PIL import Image

CORPUS = [
    "<think>I look.<code>\n```python\nprint(1)\n```\n</code><sandbox_output>1</sandbox_output>So.</think>\n"
    "<answer>B</answer> Let me zoom <code> it</code>\n</think><answer>cat</answer> Which letter?"
] * 4
CROP = "Image.open(image_path).crop((0, 0, 56, 56)).show()"


def call(code=CROP, thought="<think>I look."):
    return f"{thought}<code>\n```python\n{code}\n```\n</code>"


def ending(answer, thought="So."):
    return f"{thought}</think>\n<answer>{answer}</answer>"


def picture(size=(56, 56), colour="teal"):
    buffer = io.BytesIO()
    Image.new("RGB", size, colour).save(buffer, "PNG")
    return buffer.getvalue()


class Scripted:
    """Writes `turns` (text or token ids) as an engine would, and ends the last with the end token."""

    def __init__(self, codec, turns, a1="A", a2="B", obey_stop=True):
        self.codec, self.answers, self.obey_stop = codec, [a1, a2], obey_stop
        self.turns = [codec.text(turn) if isinstance(turn, str) else list(turn) for turn in turns]
        self.turns[-1].append(codec.end_id)
        self.requests, self.probes = [], []

    async def generate(self, request):
        from taco_reward.episode.policy import Completion

        await asyncio.sleep(0)
        if self.is_probe(request):
            self.probes.append(request)
            answer = self.answers["<sandbox_output>" in self.codec.decode(request.token_ids).partition("</code>")[2]]
            return Completion(self.codec.text(f"{answer}</answer>")[: request.max_tokens])
        self.requests.append(request)
        turn = self.turns[0]
        length = min(len(turn), request.max_tokens)
        if self.obey_stop:
            stops = (n for n in range(length) if any(stop in self.codec.decode(turn[:n]) for stop in request.stop))
            length = next(stops, length)
        self.turns[:1] = [turn[length:]] if turn[length:] else []
        return Completion(turn[:length], [-0.5] * length)

    def is_probe(self, request):
        return request.token_ids[-len(self.codec.probe_suffix) :] == self.codec.probe_suffix


def rl_config(*overrides, recipe="taco"):
    from hydra import compose, initialize_config_module

    with initialize_config_module(f"recipe.{recipe}.config", version_base=None):
        return compose(f"{recipe}_trainer", list(overrides))
