# SPDX-License-Identifier: Apache-2.0
"""From the body of a chat request to a `Problem`. A field that would change the answer is honoured or refused."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.episode.policy import Sampling
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.images import read_images
from taco_reward.serve.refusal import Refusal

MAX_STRUCTURE = 20_000  # characters of a body outside its strings. A request takes about 10 for each field
CHARS_PER_TOKEN = 16  # far above any language's mean, so that an absurd text is refused before it is tokenised

_OWN_TOOLS = "The model calls the tools that it was trained with, and this server runs them."
_UNSHAPED = "Tokens are sampled as in training, by temperature, top_p and top_k alone."
# Fields that we cannot honour: the values that ask for nothing, and the reason.
_UNSUPPORTED: dict[str, tuple[list[Any], str]] = {
    **dict.fromkeys(("tools", "functions"), ([[]], _OWN_TOOLS)),
    **dict.fromkeys(("tool_choice", "function_call"), (["none", "auto"], _OWN_TOOLS)),
    **dict.fromkeys(("logprobs", "top_logprobs"), ([False], "This server gives no log-probabilities.")),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "min_p"), ([0], _UNSHAPED)),
    "repetition_penalty": ([1], _UNSHAPED),
    "logit_bias": ([{}], _UNSHAPED),
    "modalities": ([["text"]], "The model writes text only."),
    "store": ([False], "This server stores nothing."),
}
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier", "parallel_tool_calls")


class _Url(BaseModel):
    url: str  # `detail` is not read: the checkpoint's pixel budget decides


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Image(BaseModel):
    type: Literal["image_url"]
    image_url: Annotated[_Url, BeforeValidator(lambda given: {"url": given} if isinstance(given, str) else given)]


class _Message(BaseModel):
    role: str
    content: Annotated[
        list[Annotated[_Text | _Image, Field(discriminator="type")]],
        Field(fail_fast=True),
        BeforeValidator(lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given or []),
    ]


class _Schema(BaseModel):
    wanted: dict[str, Any] = Field(alias="schema")
    strict: bool | None = None


class _Format(BaseModel):
    type: str
    json_schema: _Schema | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str
    messages: list[_Message] = Field(fail_fast=True)
    n: int = Field(default=1, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float = Field(default=1, gt=0, le=1)
    top_k: int = Field(default=-1, ge=-1, lt=2**31)
    seed: int | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    stop: Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x), Field(max_length=16)] = []
    response_format: _Format = _Format(type="text")
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        body = {name: value for name, value in body.items() if value is not None and name not in _LABELS}
        for name, (idle, reason) in _UNSUPPORTED.items():
            if name in body and body.pop(name) not in idle:
                raise Refusal(f"`{name}` is not supported. {reason}", param=name, code="unsupported_parameter")
        return body

    @classmethod
    def parse(cls, body: bytes) -> "ChatRequest":
        if _has_too_many_values(body):
            message = f"The body is no JSON, or has more than {MAX_STRUCTURE:,} characters outside its strings."
            raise Refusal(message, code="request_too_large")
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            param = ".".join(map(str, problem["loc"]))[:200] or None
            reason = "This server does not know it" if problem["type"] == "extra_forbidden" else problem["msg"][:300]
            raise Refusal(f"{f'`{param}`' if param else 'The body'}: {reason}.", param=param) from None

    def sampling(self, config: ServeConfig) -> Sampling:
        if self.n > config.max_n:
            raise Refusal(f"`n` is more than {config.max_n} (max_n).", param="n")
        temperature = config.temperature if self.temperature is None else self.temperature
        if self.seed is not None and temperature:
            message = "`seed` is not supported: requests are sampled together. Leave it out, or set temperature to 0."
            raise Refusal(message, param="seed", code="unsupported_parameter")
        # vLLM has the same floor. Far below it, the logits overflow and fail a whole batch.
        return Sampling(temperature and max(temperature, 0.01), self.top_p, self.top_k)

    def problem(self, config: ServeConfig) -> tuple[Problem, int]:
        """With its images' pixels, of which only the headers are read here."""
        roles = [message.role for message in self.messages]
        if roles[-1:] != ["user"] or not set(roles[:-1]) <= {"system", "developer"}:
            raise Refusal(
                "Send one user message, after any system message. The model was trained on single questions, so put "
                "what it needs of a conversation into that message.",
                param="messages",
            )
        *instructions, parts = (message.content for message in self.messages)
        if any(isinstance(part, _Image) for content in instructions for part in content):
            raise Refusal("Only the user message may hold images.", param="messages")
        system = "\n\n".join(filter(None, map(_with_marks, instructions)))
        question = _with_marks(parts)
        if not question:
            raise Refusal("The user message is empty.", param="messages")
        question += self._format_wanted()
        if len(system) + len(question) > CHARS_PER_TOKEN * config.max_prompt_tokens:
            raise too_long(config)
        urls = [part.image_url.url for part in parts if isinstance(part, _Image)]
        images, pixels = read_images(urls, config)
        return Problem(question, "", [*images], system=system or None), pixels

    def _format_wanted(self) -> str:
        """As at OpenAI, a schema that is not `strict` is a request to the model, and no guarantee."""
        kind, schema = self.response_format.type, self.response_format.json_schema
        if kind == "text":
            return ""
        if kind != "json_schema" or schema is None or schema.strict:
            message = "The answer's format cannot be guaranteed. Send a `json_schema` without `strict`, or none."
            raise Refusal(message, param="response_format", code="unsupported_parameter")
        wanted = json.dumps(schema.wanted, ensure_ascii=False)
        return _unmarked(f"\n\nThe final answer must be JSON that follows this schema:\n{wanted}")


def _has_too_many_values(body: bytes) -> bool:
    """Parsing and validating cost up to 1 KB for each value, however short it is. Only a string is cheap at length."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if (quotes := unescaped.count(b'"')) > MAX_STRUCTURE:
        return True
    outside = b"".join(unescaped.split(b'"')[::2])
    return quotes + len(outside.translate(None, b" \t\r\n")) > MAX_STRUCTURE


def too_long(config: ServeConfig) -> Refusal:
    message = f"The prompt takes more than {config.max_prompt_tokens} tokens (max_prompt_tokens)."
    return Refusal(message, param="messages", code="context_length_exceeded")


def _with_marks(parts: list[_Text | _Image]) -> str:
    texts: list[list[str]] = [[]]
    for part in parts:
        if isinstance(part, _Text):
            texts[-1].append(part.text)
        else:
            texts.append([])
    return IMAGE_MARK.join(_unmarked("".join(pieces)) for pieces in texts).strip()


def _unmarked(text: str) -> str:
    """Only an image part makes an image."""
    return text.replace(IMAGE_MARK, IMAGE_MARK.replace(">", " >"))
