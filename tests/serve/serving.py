# SPDX-License-Identifier: Apache-2.0
"""Our server on a loopback port in a thread, and a policy that does what the question says."""

import asyncio
import base64
import re
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import openai

from taco_reward.dialects.traces import encode_turn
from taco_reward.episode.policy import Completion
from taco_reward.errors import Fault
from taco_reward.policies.loading import load_checkpoint
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.server import Server, listen
from taco_reward.serve.service import Service
from tests.support import call, ending


class Obedient:
    """Runs the code in the question's `run{…}`, thinks its `think{…}`, and answers its `say{…}` or else the output.

    Before it answers, it fails if the question says `fail{}`, and waits for `release` if it says `hold{}`.
    """

    def __init__(self, codec):
        self.codec, self.requests, self.holding, self.release = codec, [], 0, threading.Event()

    async def generate(self, request):
        self.requests.append(request)
        question, _, response = self.codec.decode(request.token_ids).rpartition("<|im_start|>assistant\n")
        orders = dict(re.findall(r"(\w+)\{(.*?)\}", question, re.DOTALL))
        thought = "<think>" + orders.get("think", "I look.")
        if "run" in orders and not response:
            return Completion(encode_turn(self.codec, call(orders["run"], thought))[: request.max_tokens])
        if "fail" in orders:
            raise Fault("the engine is down")
        self.holding += 1
        try:
            while "hold" in orders and not self.release.is_set():
                await asyncio.sleep(0.01)
        finally:
            self.holding -= 1
        answer = orders.get("say") or response.partition("<sandbox_output>")[2].partition("<")[0]
        text = ">" * response.endswith("_output") + ending(answer, "So." if response else thought)
        return Completion([*self.codec.text(text), self.codec.end_id][: request.max_tokens])


@contextmanager
def serving(model, key=None, policy=Obedient, **settings):
    checkpoint = load_checkpoint(str(model), ServeConfig(**settings))
    runner = checkpoint.runner()
    policy = policy(runner.codec)
    service = Service("mine", runner, policy, checkpoint.config)
    server = Server(service, key)

    async def run(listener):
        async with runner:
            await server.serve([listener])

    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        thread = threading.Thread(target=lambda: asyncio.run(run(listener)))
        thread.start()
        try:
            with openai.OpenAI(base_url=url, api_key=key or "unused", max_retries=0) as client:

                def ask(*parts, **fields):
                    return client.chat.completions.create(**body(*parts) | fields)

                parts = {"policy": policy, "runner": runner, "service": service, "uvicorn": server}
                yield SimpleNamespace(url=url, client=client, ask=ask, **parts)
        finally:
            server.should_exit = True
            thread.join()


def body(*parts):
    """A text is a text part, and bytes are an image."""
    content = [{"type": "text", "text": part} if isinstance(part, str) else image_part(part) for part in parts]
    return {"model": "mine", "messages": [{"role": "user", "content": content}]}


def image_part(image):
    if isinstance(image, dict):
        return image
    return {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + base64.b64encode(image).decode()}}


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
