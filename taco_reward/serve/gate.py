# SPDX-License-Identifier: Apache-2.0
"""ASGI middleware that every request passes: it refuses early, reads the body, and stops work that must end."""

import asyncio

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taco_reward.serve.access import check_access
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.refusal import Refusal, event

BODY_SECONDS = 120  # or uploads that stall would fill the queue


def _shutting_down() -> Refusal:
    return Refusal("The server is shutting down. Send the request again later.", 503, code="server_shutting_down")


class _Exchange:
    """One request, and how far its response has come."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self._send = scope, receive, send
        self.is_started = self.is_answered = False

    async def send(self, message: Message) -> None:
        self.is_answered = message["type"] == "http.response.body" and not message.get("more_body")
        await self._send(message)
        self.is_started = True

    async def refuse(self, refusal: Refusal) -> None:
        if not self.is_started:
            await refusal.response()(self.scope, self.receive, self.send)
        elif not self.is_answered:  # a stream, whose status has been sent
            await self.send({"type": "http.response.body", "body": event(refusal.body()).encode()})


class Gate:
    def __init__(self, app: ASGIApp, config: ServeConfig, key: str | None) -> None:
        self._app, self._config, self._key = app, config, key
        self.open = 0  # requests
        self.is_closing = False  # new requests are refused
        self.closed = asyncio.Event()  # open ones are too

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        exchange, most = _Exchange(scope, receive, send), self._config.max_concurrent + self._config.max_queue
        self.open += 1
        try:
            check_access(Request(scope).headers, self._key)
            if self.is_closing:
                raise _shutting_down()
            if scope["method"] != "POST":  # no route reads its body, and a full server still lists its model
                return await self._app(scope, receive, send)
            if self.open > most:
                message = f"The server already holds {most} requests (max_concurrent + max_queue). Try again soon."
                raise Refusal(message, 429, code="rate_limit_exceeded")
            await self._until_closed(exchange)
        except Refusal as refusal:
            await exchange.refuse(refusal)
        except ClientDisconnect:
            pass
        finally:
            self.open -= 1

    async def _until_closed(self, exchange: _Exchange) -> None:
        work, closed = asyncio.create_task(self._while_connected(exchange)), asyncio.create_task(self.closed.wait())
        try:
            await asyncio.wait([work, closed], return_when=asyncio.FIRST_COMPLETED)
            if work.done() or exchange.is_answered:
                return await work
            work.cancel()
            await asyncio.wait([work])
            raise _shutting_down()
        finally:
            work.cancel()
            closed.cancel()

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

    async def _while_connected(self, exchange: _Exchange) -> None:
        """Left alone, a route runs to its end for nobody. Cancelling it closes its episodes, and so their sandboxes."""
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait(
            {"type": "http.request", "body": await self._body(Request(exchange.scope, exchange.receive))}
        )

        async def watch() -> None:
            while (await exchange.receive())["type"] != "http.disconnect":
                pass
            if not exchange.is_answered:  # the end of the response reads as a disconnect too
                route.cancel()

        route = asyncio.ensure_future(self._app(exchange.scope, messages.get, exchange.send))
        watcher = asyncio.create_task(watch())
        try:
            await route
        except asyncio.CancelledError:
            if not watcher.done():
                raise
        finally:
            watcher.cancel()
