# SPDX-License-Identifier: Apache-2.0
"""ASGI middleware that every request passes: it refuses early, reads the body, and stops work whose client has left."""

import asyncio

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taco_reward.serve.access import check_access
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.refusal import Refusal

BODY_SECONDS = 120  # or uploads that stall would fill the queue


class Gate:
    def __init__(self, app: ASGIApp, config: ServeConfig, key: str | None) -> None:
        self._app, self._config, self._key = app, config, key
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, most = Request(scope, receive), self._config.max_concurrent + self._config.max_queue
        self._open += 1
        try:
            check_access(request.headers, self._key)
            if request.method != "POST":  # no route reads its body, and a full server still lists its model
                return await self._app(scope, receive, send)
            if self._open > most:
                message = f"The server already holds {most} requests (max_concurrent + max_queue). Try again soon."
                raise Refusal(message, 429, code="rate_limit_exceeded")
            await self._while_connected(scope, await self._body(request), receive, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        except ClientDisconnect:
            pass
        finally:
            self._open -= 1

    async def _body(self, request: Request) -> bytes:
        megabytes = self._config.max_body_mb

        def check(length: int) -> None:
            if length > megabytes << 20:
                raise Refusal(f"The body is larger than {megabytes} MB (max_body_mb).", 413, code="request_too_large")

        async def read() -> bytes:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                check(len(body))
            return bytes(body)

        check(int(request.headers.get("content-length", 0)))
        try:
            return await asyncio.wait_for(read(), BODY_SECONDS)
        except asyncio.TimeoutError:
            raise Refusal(f"The body did not arrive within {BODY_SECONDS} seconds.", 408) from None

    async def _while_connected(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Left alone, a route runs to its end for nobody. Cancelling it closes its episodes, and so their sandboxes."""
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        is_answered = False

        async def note(message: Message) -> None:
            nonlocal is_answered
            is_answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not is_answered:  # the end of the response reads as a disconnect too
                route.cancel()

        route, watcher = asyncio.ensure_future(self._app(scope, messages.get, note)), asyncio.create_task(watch())
        try:
            await route
        except asyncio.CancelledError:
            if not watcher.done():
                raise
        finally:
            watcher.cancel()
