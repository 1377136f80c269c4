# SPDX-License-Identifier: Apache-2.0
"""A request that gets no answer, in the shape of OpenAI's errors."""

import json
from typing import Any

from fastapi import Response


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return json_response(self.body(), self.status, {"Retry-After": "1"} if self.status == 429 else None)


def event(data: dict[str, Any]) -> str:
    """Of a stream."""
    return f"data: {json.dumps(data)}\n\n"


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, since what code prints can hold a lone surrogate, which UTF-8 cannot."""
    return Response(json.dumps(body), status, headers, "application/json")
