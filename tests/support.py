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


def probe_suffix(codec):
    """The ids that a probe forces where no token spans the cut."""
    return probe_ids(codec, [])[0]


def probe_ids(codec, turn, tag=None):
    """What a probe forces in place of `tag`, or at the end of a turn whose thought is open."""
    from taco_reward.episode.probes import ask_for_answer
    from taco_reward.tokens.grammar import answer_cue

    reasoning = codec.decode(turn).partition(tag or "\0")[0]
    return ask_for_answer(codec, turn, len(reasoning), answer_cue(reasoning, codec.thought))


def runner_on(sandbox, codec, config, max_tokens):
    """A runner whose Python tool uses a sandbox that is warm already."""
    from taco_reward.episode.loop import EpisodeRunner

    runner = EpisodeRunner(codec, config, max_tokens)
    if "python" in runner.tools:
        runner.tools["python"].sandbox = sandbox
    return runner


def server_pid(sandbox):
    """Of a `Sandbox`'s or an `AsyncSandbox`'s fork server, or None until that has started."""
    server = getattr(sandbox, "_sandbox", sandbox)._server
    return server and server.pid


class Scripted:
    """Writes `turns` (text or token ids) as a model trained on them would, and ends the last with the end token."""

    def __init__(self, codec, turns, a1="A", a2="B", obey_stop=True):
        self.codec, self.answers, self.obey_stop = codec, [a1, a2], obey_stop
        self.turns, self.ended = list(turns), False
        self.requests, self.probes = [], []

    async def generate(self, request):
        from taco_reward.dialects.traces import encode_turn
        from taco_reward.episode.policy import Completion
        from taco_reward.tokens.grammar import as_written

        await asyncio.sleep(0)
        context = self.codec.decode(request.token_ids)
        rest = ">" * context.endswith(("<answer", "</sandbox_output"))
        if self.is_probe(request):
            self.probes.append(request)
            return Completion(self.codec.text(f"{rest}{self.answer(context)}</answer>")[: request.max_tokens])
        turn = self.turns[0]
        if isinstance(turn, str):
            turn = turn if self.requests else as_written(turn, self.codec.thought)
            turn = encode_turn(self.codec, rest + turn) if turn.endswith("</code>") else self.codec.text(rest + turn)
        if not self.codec.decode(turn[:1]).startswith(rest):
            return Completion(turn[:1])  # the loop will discard this, and close the tag itself
        self.requests.append(request)
        if len(self.turns) == 1 and not self.ended:
            turn, self.ended = [*turn, self.codec.end_id], True
        length = min(len(turn), request.max_tokens)
        if self.obey_stop:
            stops = (n for n in range(length) if any(stop in self.codec.decode(turn[:n]) for stop in request.stop))
            length = next(stops, length)
        self.turns[:1] = [turn[length:]] if turn[length:] else []
        return Completion(turn[:length], [-0.5] * length)

    def answer(self, context):
        return self.answers["<sandbox_output>" in context.partition("</code>")[2]]

    def is_probe(self, request):
        return self.codec.decode(request.token_ids[-8:]).endswith(("<answer", "<answer>"))


def rl_config(*overrides, recipe="taco"):
    from hydra import compose, initialize_config_module

    with initialize_config_module(f"recipe.{recipe}.config", version_base=None):
        return compose(f"{recipe}_trainer", list(overrides))
