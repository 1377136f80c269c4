# SPDX-License-Identifier: Apache-2.0
"""The routes: `/v1/models` and `/v1/chat/completions`."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from taco_reward.serve.gate import Gate
from taco_reward.serve.refusal import Refusal, event, json_response
from taco_reward.serve.replies import Choice, Reply
from taco_reward.serve.request import ChatRequest
from taco_reward.serve.service import Service

HEARTBEAT_SECONDS = 10  # a stream is silent while its episodes run, and proxies close silent connections


async def _until_sent() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


def create_app(service: Service, key: str | None) -> Gate:
    app = FastAPI(openapi_url=None)
    for kind in (Refusal, HTTPException, Exception):
        app.add_exception_handler(kind, lambda _, error: _as_refusal(error).response())
    card = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "taco-reward"}

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": [card]})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        service.check_model(name)
        return json_response(card)

    @app.post("/v1/chat/completions")
    async def chat(http: Request, held: Annotated[AsyncExitStack, Depends(_until_sent)]) -> Response:
        request = await asyncio.to_thread(ChatRequest.parse, await http.body())
        reply, tasks = await held.enter_async_context(service.playing(request))
        if request.stream:
            events = _events(reply, tasks, bool(request.stream_options.include_usage))
            return StreamingResponse(events, media_type="text/event-stream")
        return json_response(reply.completion(await asyncio.gather(*tasks)))

    return Gate(app, service.config, key)


async def _events(reply: Reply, tasks: list[asyncio.Task[Choice]], with_usage: bool) -> AsyncIterator[str]:
    """Each choice is sent as its episode ends: until then, no text is known to be the final answer."""
    for index in range(len(tasks)):
        yield event(reply.chunk(index, {"role": "assistant", "content": ""}))
    running = set(tasks)
    while running:
        done, running = await asyncio.wait(running, timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            yield ": playing\n\n"
        for task in done:
            if error := task.exception():
                yield event(_as_refusal(error).body())
                return
            choice = task.result()
            yield event(reply.chunk(choice.index, choice.message))
            yield event(reply.chunk(choice.index, {}, choice.finish_reason))
    if with_usage:
        yield event(reply.usage_chunk([task.result() for task in tasks]))
    yield "data: [DONE]\n\n"


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, HTTPException):
        return Refusal(f"{error.detail}. Use GET /v1/models or POST /v1/chat/completions.", error.status_code)
    return error if isinstance(error, Refusal) else Refusal("The server failed. Its log has the cause.", 500)
