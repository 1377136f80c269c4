# SPDX-License-Identifier: Apache-2.0
"""From the body of a chat request to a `Problem`. A field that would change the answer is honoured or refused."""

import json
from dataclasses import replace
from inspect import signature
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from transformers import PreTrainedTokenizerBase

from taco_reward.data.messages import ROLES, SYSTEM_ROLES, unmarked, with_calls
from taco_reward.data.problem import IMAGE_MARK, Problem, Turn
from taco_reward.episode.policy import Sampling
from taco_reward.errors import DataError
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.images import read_images
from taco_reward.serve.refusal import Refusal
from taco_reward.tokens.codec import TemplateOptions

MAX_STRUCTURE = 20_000  # characters of a body outside its strings. A request takes about 10 for each field
CHARS_PER_TOKEN = 16  # far above any language's mean, so that an absurd text is refused before it is tokenised

_OWN_TOOLS = "The model calls the tools that it was trained with, and this server runs them."
# Fields that we cannot honour: the values that ask for nothing, and the reason.
_UNSUPPORTED: dict[str, tuple[list[Any], str]] = {
    **dict.fromkeys(("tools", "functions"), ([[]], _OWN_TOOLS)),
    **dict.fromkeys(("tool_choice", "function_call"), (["none", "auto"], _OWN_TOOLS)),
    **dict.fromkeys(("logprobs", "top_logprobs"), ([False], "This server gives no log-probabilities.")),
    "logit_bias": ([{}], "This server biases no tokens."),
    "modalities": ([["text"]], "The model writes text only."),
    "audio": ([], "The model writes text only."),
    "web_search_options": ([], _OWN_TOOLS),
    "moderation": ([], "This server moderates nothing."),
}
# Fields that need no action: labels, and hints on storage, speed and style. The last is vLLM's, for `video_url` parts.
_IDLE = """user metadata safety_identifier store service_tier parallel_tool_calls prediction verbosity
prompt_cache_key prompt_cache_options prompt_cache_retention media_io_kwargs""".split()
# These would change how the template is applied, and are no variables of it.
_NOT_OPTIONS = {"messages", *signature(PreTrainedTokenizerBase.apply_chat_template).parameters}


class _Url(BaseModel):
    url: str  # `detail` is not read: the checkpoint's pixel budget decides


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Image(BaseModel):
    type: Literal["image_url"]
    image_url: Annotated[_Url, BeforeValidator(lambda given: {"url": given} if isinstance(given, str) else given)]


class _Refused(BaseModel):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class _Message(BaseModel):
    """A client sends our reply back whole. Its reasoning and calls are not read, as Qwen's templates drop thoughts."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    tool_calls: list[dict[str, Any]] | None = None
    content: Annotated[
        list[Annotated[_Text | _Image | _Refused, Field(discriminator="type")]],
        Field(fail_fast=True),
        BeforeValidator(lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given or []),
    ] = []

    def text(self) -> str:
        """Only an image part makes an image's mark."""
        texts: list[list[str]] = [[]]
        for part in self.content:
            if isinstance(part, _Image):
                texts.append([])
            else:
                texts[-1].append(part.text)
        text = IMAGE_MARK.join(unmarked("".join(pieces)) for pieces in texts).strip()
        try:
            return "\n".join(filter(None, [text, unmarked(with_calls("", self.tool_calls))]))
        except DataError as error:
            raise Refusal(f"In a message, {error}.", param="messages") from None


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
    top_p: float = Field(default=1, ge=0, le=1)
    top_k: int = Field(default=-1, ge=-1, lt=2**31)
    min_p: float = Field(default=0, ge=0, le=1)
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    repetition_penalty: float = Field(default=1, ge=0.01, le=100)  # further out, the logits could overflow
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    chat_template_kwargs: TemplateOptions = {}
    reasoning_effort: str | None = None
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
        body = {name: value for name, value in body.items() if value is not None and name not in _IDLE}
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

    def samplings(self, config: ServeConfig) -> list[Sampling]:
        """One for each choice."""
        if self.n > config.max_n:
            raise Refusal(f"`n` is more than {config.max_n} (max_n).", param="n")
        temperature = config.temperature if self.temperature is None else self.temperature
        # vLLM has the same floor. Far below it, the logits overflow and fail a whole batch.
        temperature = max(temperature, 0.01) if temperature and self.top_p else 0.0
        shaping = self.model_dump(include={"presence_penalty", "frequency_penalty", "repetition_penalty", "min_p"})
        sampling = Sampling(temperature, self.top_p or 1, self.top_k, **shaping)
        if self.seed is None or not temperature:
            return [sampling] * self.n
        # With seed + index, one seed's second choice would be the next seed's first.
        return [replace(sampling, seed=(index << 65) + self.seed) for index in range(self.n)]

    def template_options(self) -> TemplateOptions:
        for name in _NOT_OPTIONS.intersection(self.chat_template_kwargs):
            raise Refusal(f"`{name}` is no variable of a chat template. Leave it out.", param="chat_template_kwargs")
        # The model has no degrees of effort, but may be able to answer without a thought.
        effort: TemplateOptions = {"enable_thinking": False} if self.reasoning_effort == "none" else {}
        return effort | self.chat_template_kwargs

    def problem(self, config: ServeConfig) -> tuple[Problem, int]:
        """With its images' pixels, of which only the headers are read here."""
        systems, turns, urls = [], [], []
        for message in self.messages:
            own = [part.image_url.url for part in message.content if isinstance(part, _Image)]
            if own and message.role not in ("user", "tool"):
                raise Refusal("Only a user's or a tool's message may hold images.", param="messages")
            urls += own
            if message.role in SYSTEM_ROLES:
                systems.append(message.text())
            else:
                turns.append(Turn(ROLES[message.role], message.text()))
        if not turns or turns[-1].role != "user":
            raise Refusal("End the messages with the user message that is to be answered.", param="messages")
        system, question, history = "\n\n".join(filter(None, systems)), turns[-1].content, tuple(turns[:-1])
        if not question:
            raise Refusal("The last user message is empty.", param="messages")
        question += self._format_wanted()
        length = len(system) + len(question) + sum(len(turn.content) for turn in history)
        if length > CHARS_PER_TOKEN * config.max_prompt_tokens:
            raise too_long(config)
        images, pixels = read_images(urls, config)
        return Problem(question, "", [*images], system=system or None, history=history), pixels

    def _format_wanted(self) -> str:
        """As at OpenAI, a schema that is not `strict` is a request to the model, and no guarantee."""
        kind, schema = self.response_format.type, self.response_format.json_schema
        if kind == "text":
            return ""
        if kind != "json_schema" or schema is None or schema.strict:
            message = "The answer's format cannot be guaranteed. Send a `json_schema` without `strict`, or none."
            raise Refusal(message, param="response_format", code="unsupported_parameter")
        wanted = json.dumps(schema.wanted, ensure_ascii=False)
        return unmarked(f"\n\nThe final answer must be JSON that follows this schema:\n{wanted}")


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
