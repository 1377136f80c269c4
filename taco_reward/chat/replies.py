# SPDX-License-Identifier: Apache-2.0
"""The fields that we need in a server's replies. A reply that lacks one is a fault."""

from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat


class Listed(BaseModel):
    id: str


class Models(BaseModel):
    data: list[Listed]


class Tokenized(BaseModel):
    tokens: list[int]


class Detokenized(BaseModel):
    prompt: str


class Content(BaseModel):
    content: str


class Writing(BaseModel):
    message: Content
    finish_reason: Literal["stop", "length"]


class Written(BaseModel):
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


class Scored(BaseModel):
    choices: list[Scoring] = Field(min_length=1)
