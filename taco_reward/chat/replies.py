# SPDX-License-Identifier: Apache-2.0
"""The fields that we need in a server's replies. A reply that lacks one is a failure."""

from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat


class Listed(BaseModel):
    id: str
    root: str | None = None  # the path or Hub name that the server was started with
    max_model_len: int | None = None


class Models(BaseModel):
    data: list[Listed]


class Tokenized(BaseModel):
    tokens: list[int]


class Usage(BaseModel):
    prompt_tokens: int


class Completed(BaseModel):
    prompt_text: str | None = None  # as the chat template rendered it. Only vLLM gives it
    usage: Usage | None = None


class Rendered(Completed):
    prompt_text: str
    usage: Usage


class Content(BaseModel):
    content: str


class Writing(BaseModel):
    message: Content
    finish_reason: Literal["stop", "length"]


class Written(Completed):
    choices: list[Writing]


class Token(BaseModel):
    token: str
    logprob: FiniteFloat


class Position(Token):
    top_logprobs: list[Token] = Field(min_length=1)


class Positions(BaseModel):
    content: list[Position] = Field(min_length=1)


class Scoring(BaseModel):
    logprobs: Positions
    finish_reason: Literal["stop", "length"]


class Scored(Completed):
    choices: list[Scoring] = Field(min_length=1)

    @property
    def positions(self) -> list[Position]:
        return self.choices[0].logprobs.content
