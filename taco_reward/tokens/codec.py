# SPDX-License-Identifier: Apache-2.0
"""Turns text and images into one model's token ids, for the episode loop and the cold start.

Only the chat template, a dialect's `Markup` and real images ever yield special tokens.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from threading import Lock
from typing import Any

from jinja2 import TemplateError
from PIL import Image
from pydantic import Field
from tokenizers import AddedToken, Tokenizer

from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError, DataError
from taco_reward.images import load_image
from taco_reward.sandbox import image_paths
from taco_reward.tokens import grammar
from taco_reward.tokens.coordinates import SCALES, Coordinates, Extent
from taco_reward.tokens.outline import SLOT, Outline
from taco_reward.tokens.processor import lift_pixel_limit
from taco_reward.tokens.prompt import render
from taco_reward.tokens.vision import fit_view, fitted_size, shown_size
from taco_reward.utils.settings import Settings, Word


class Markup(str):
    """Text of a format's own, in which a special token's name becomes that token. Never wrap a tool's output in it."""


Part = str | Image.Image
TemplateOptions = dict[Word, bool | int | Word]  # such as enable_thinking. A checkpoint saves them


class Views(Settings):
    """What the model is shown."""

    prompt_template: str | None = None
    chat_template_kwargs: TemplateOptions = {}
    max_pixels: int = Field(default=2048 * 28 * 28, ge=56 * 56)
    max_crop_pixels: int = Field(default=512 * 28 * 28, ge=56 * 56)


@dataclass(frozen=True)
class Encoded:
    token_ids: list[int]
    views: list[Image.Image]  # one for each image among the tokens, as the model sees it


@dataclass(frozen=True)
class Observation(Encoded):
    """Its tags can share a token with what the model writes on either side. Such a token is the model's."""

    begun: str = ""  # of the opening tag, by the token before
    rest: str = ""  # of the closing tag, for the token after


@dataclass(frozen=True)
class Prompt(Encoded):
    """All that the rollouts of a group share."""

    problem: Problem
    originals: list[Image.Image]  # as the tools see them
    extents: list[Extent] | None = field(default=None, kw_only=True)  # for a policy that is told how to point
    tools: tuple[str, ...] | None = field(default=None, kw_only=True)  # those offered. None until a runner has chosen


def tokenizer_of(processor: Any) -> Any:
    """A text-only model's processor is its tokenizer."""
    return getattr(processor, "tokenizer", processor)


def render_chat(processor: Any, messages: Sequence[dict[str, Any]], **options: Any) -> str:
    """The messages and the start of the reply. The small Qwen3.5 models think only when asked."""
    tokenizer, template = tokenizer_of(processor), processor.chat_template
    if isinstance(template, dict):  # a model may have several, by name
        template = tokenizer.get_chat_template(tools=options.get("tools"))
    needs_parts = partial(_needs_parts, tokenizer, template, bool(options.get("tools")))
    messages = [{**message, "content": _content(message, needs_parts)} for message in messages]
    options = {"add_generation_prompt": True, "enable_thinking": True} | options
    return tokenizer.apply_chat_template(messages, **options | {"chat_template": template, "tokenize": False})


def _content(message: dict[str, Any], needs_parts: Callable[[str, bool], bool]) -> Any:
    """A message without media is a string, as in verl, unless the template can show it only as parts."""
    content = message["content"]
    if isinstance(content, list) and all(part["type"] == "text" for part in content):
        content = "".join(part["text"] for part in content)
    if content and isinstance(content, str) and needs_parts(message["role"], bool(message.get("tool_calls"))):
        return [{"type": "text", "text": content}]
    return content


@lru_cache(maxsize=64)
def _needs_parts(tokenizer: Any, template: str, has_tools: bool, role: str, has_calls: bool) -> bool:
    """Templates differ in this, even from role to role, and one that is given the wrong form may show nothing."""
    function = {"name": "tool", "description": "", "parameters": {}, "arguments": {}}
    tools = [{"type": "function", "function": function}]  # which serves as a schema and as a call

    def shows(content: Any) -> bool:
        messages = [{"role": role, "content": content}]
        if has_calls:
            messages[0]["tool_calls"] = tools
        if role != "user":
            asked = {"role": "user", "content": "?"}
            asked["content"] = _content(asked, partial(_needs_parts, tokenizer, template, has_tools))
            messages.insert(1 if role == "system" else 0, asked)
        try:
            offered = tools if has_tools else None
            return SLOT in tokenizer.apply_chat_template(messages, offered, chat_template=template, tokenize=False)
        except (TemplateError, TypeError):
            return False

    return not shows(SLOT) and shows([{"type": "text", "text": SLOT}])


def thought_of(processor: Any, **options: Any) -> grammar.Thought:
    opening = render_chat(processor, [{"role": "user", "content": SLOT}], **options).rstrip()
    if opening.endswith(grammar.THINK):
        return "opened"
    unused = grammar.THINK in tokenizer_of(processor).get_added_vocab() and grammar.THINK not in processor.chat_template
    return "optional" if unused or opening.endswith(grammar.THINK_END) else "written"


def _splitter(tokens: Iterable[str]) -> Callable[[str], list[str]]:
    """Splits a text so that the pieces at odd positions are `tokens`."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True))) or '(?!)'})").split


class Codec:
    def __init__(self, processor: Any, template: str, config: Views) -> None:
        self.has_vision, tokenizer = hasattr(processor, "image_processor"), tokenizer_of(processor)
        if self.has_vision and not hasattr(processor, "image_token"):
            raise ConfigError("The model has no image processor that we can use. Choose a Qwen-VL model, or SmolVLM.")
        if not processor.chat_template:
            raise ConfigError("The model has no chat template. Choose an instruct model, or a custom_chat_template.")
        lift_pixel_limit(processor)
        self._processor, self._config = processor, config
        self.template, self.template_options = template, config.chat_template_kwargs
        self._lock = Lock()  # transformers' tokenizers are not safe across threads
        self._image_ids = lru_cache(maxsize=1024)(self._expand_placeholder)

        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.no_padding()
        self._plain.no_truncation()
        added = self._plain.get_added_tokens_decoder()
        self._added = {token.content: n for n, token in added.items()}
        self._control = {
            token.content: n
            for n, token in added.items()
            if (token.special or grammar.CONTROL_TOKEN.fullmatch(token.content)) and not grammar.is_tag(token.content)
        }
        # A prompt may teach the tags of a call, and a trace holds them. No text yields any other control token.
        calls = (grammar.TOOL_CALL, grammar.TOOL_CALL_END)
        self._special = {token: n for token, n in self._control.items() if token not in calls}
        # The tokenizer then spells every added token as plain text, and we choose where one may stand.
        self._plain.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in self._added])
        self._plain.encode_special_tokens = True
        self._split, self._split_words = _splitter(self._special), _splitter(self._added.keys() - self._special.keys())
        self.tokens_beginning = lru_cache(maxsize=16)(self._tokens_beginning)

        self.end_id: int = tokenizer.eos_token_id
        self.thought = thought_of(processor, **self.template_options)
        # What a probe forces, and a few more tokens for the text of one that spans the cut.
        self.probe_room = len(self.text(grammar.answer_cue("", self.thought))) + 8
        is_qwen2_5 = type(processor).__name__ == "Qwen2_5_VLProcessor"
        self.native_coordinates: Coordinates = "shown" if is_qwen2_5 else "permille"

        self._image_token, self._image_markup, self.image_token_id = None, "", -1
        self.media_ids: frozenset[int] = frozenset()
        if self.has_vision:
            self._image_token = str(processor.image_token)
            self.image_token_id = self._plain.token_to_id(self._image_token)
            pictured = [{"type": "text", "text": SLOT}, {"type": "image"}, {"type": "text", "text": SLOT}]
            with suppress(TemplateError, TypeError, ValueError):  # a vision model may be given a text model's template
                _, self._image_markup, _ = render_chat(processor, [{"role": "user", "content": pictured}]).split(SLOT)
            self.has_vision = self._image_token in self._image_markup
            markup = [*self._split(self._image_markup), self._image_token, getattr(processor, "video_token", "")]
            self.media_ids = frozenset(self._special[piece] for piece in markup if piece in self._special)

    def with_options(self, options: TemplateOptions) -> "Codec":
        """With further `chat_template_kwargs`. It shares this one's tokenizer, which takes a second to build."""
        codec = copy(self)
        codec.template_options = self.template_options | options
        codec.thought = thought_of(self._processor, **codec.template_options)
        return codec

    def render(self, messages: Sequence[dict[str, Any]], **options: Any) -> str:
        """By the model's chat template. The result is markup, so put `SLOT` where untrusted text will stand."""
        return render_chat(self._processor, messages, **self.template_options | options)

    def text(self, text: str) -> list[int]:
        """As the model's tokenizer gives it, with its tokens for tags such as <think>, but with no control token."""
        pieces = enumerate(self._split_words(text))
        return [token for n, piece in pieces for token in ([self._added[piece]] if n % 2 else self._spell(piece))]

    def _spell(self, text: str) -> list[int]:
        # Printed output can hold lone surrogates, which the tokenizer refuses.
        return self._plain.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._plain.decode(list(token_ids), skip_special_tokens=False)

    def without_end(self, token_ids: list[int]) -> list[int]:
        """Drop a closing special token. Models have several that end a response."""
        ended = token_ids and self._plain.id_to_token(token_ids[-1]) in self._special
        return token_ids[:-1] if ended else token_ids

    def is_control(self, token_id: int) -> bool:
        """Also true of the spare rows of a model's embedding, which spell nothing."""
        token = self._plain.id_to_token(token_id)
        return token is None or token in self._control

    def unfinished(self, token_ids: list[int]) -> tuple[list[int], str]:
        """Ids that end in a tag, less a last token that could join what follows; and the text of that token."""
        last = self.decode(token_ids[-1:])
        can_join = last not in self._added and len(self.tokens_beginning(last)) > 1
        return (token_ids[:-1], last) if can_join else (token_ids, "")

    def _tokens_beginning(self, text: str) -> tuple[int, ...]:
        # The tags are printable ASCII, which a vocabulary spells as it is.
        vocabulary = self._plain.get_vocab(with_added_tokens=False)
        return tuple(sorted(n for token, n in vocabulary.items() if token.startswith(text)))

    def find(self, token_ids: Sequence[int], tag: str) -> range | None:
        """The tokens that spell the first `tag`. The outer two may hold neighbouring text as well."""
        if tag not in self.decode(token_ids):
            return None
        stop = bisect_left(range(len(token_ids)), True, key=lambda n: tag in self.decode(token_ids[:n]))
        start = next(n for n in reversed(range(stop)) if tag in self.decode(token_ids[n:stop]))
        return range(start, stop)

    def token_at(self, token_ids: Sequence[int], offset: int) -> int:
        """The position of the token that spells the character at `offset` of the text. Past the text, their number."""
        head = (self.decode(token_ids) + SLOT)[: offset + 1]
        return bisect_left(range(len(token_ids)), True, key=lambda n: self.decode(token_ids[: n + 1]).startswith(head))

    def prompt(self, problem: Problem, tools: Sequence[dict] = ()) -> Prompt:
        """`tools` are for the chat template. `EpisodeRunner.prompt` passes those that its dialect offers."""
        if problem.video:
            raise DataError("it has a video, but TACO works on images. Remove the row")
        originals = [load_image(source) for source in problem.images]
        views = [fit_view(image, self._config.max_pixels) for image in originals]
        # The paths are constants, so that no file name leaks the answer. The sizes are those that the code sees.
        paths = zip(image_paths(len(originals)), originals, strict=True)
        listing = "\n".join(f"{path}: {image.width} x {image.height} pixels" for path, image in paths)
        texts = render(self.template, problem, len(views), listing)
        return Prompt(self._opening(problem, texts, views, tools), views, problem, originals)

    def _opening(
        self, problem: Problem, texts: Sequence[str], views: Sequence[Image.Image], tools: Sequence[dict] = ()
    ) -> list[int]:
        """A prompt's ids. `texts` are the pieces of the user's last message before, between and after its images."""
        if views and not self.has_vision:
            raise DataError("it has images, but the model or its chat template reads only text. Change one of them")
        outline = Outline(problem, texts)
        try:
            markup = self.render(outline.messages, tools=list(tools) or None)
        except TemplateError as error:
            raise DataError(f"the model's chat template refuses its messages: {error}") from None
        markup, filled = outline.kept(markup)
        if views and markup.count(str(self._image_token)) != len(views):
            raise DataError("the model's chat template leaves out one of its images. Move that to a user's message")
        return self.fill(markup, filled, views)

    def shown_size(self, view: Image.Image) -> tuple[int, int]:
        """The size to which a Qwen-VL processor resizes a view. Other models' views keep theirs."""
        images = self._processor.image_processor
        return shown_size(images, view) if hasattr(images, "merge_size") else view.size

    def extent(
        self, size: tuple[int, int], view: Image.Image, coordinates: Coordinates, budget: int | None = None
    ) -> Extent:
        """The bottom right corner, in `coordinates`, of a prompt's image of `size` that the model sees as `view`."""
        if coordinates == "original":
            return size
        width, height = self.shown_size(view) if coordinates == "shown" else SCALES[coordinates]
        # A sliver is padded, so the original covers only a part of what the model sees.
        inner = fitted_size(size, budget or self._config.max_pixels)
        return width * inner[0] / view.width, height * inner[1] / view.height

    def observation(self, parts: Sequence[Part], overshoot: str = "") -> Observation:
        """`overshoot` is what the turn's last token holds beyond its call, such as the `<` of `</code><sandbox_…`."""
        views = [fit_view(part, self._config.max_crop_pixels) for part in parts if not isinstance(part, str)]
        texts = [part for part in parts if isinstance(part, str) and not isinstance(part, Markup)]
        markup = "".join(
            part if isinstance(part, Markup) else SLOT if isinstance(part, str) else self._image_markup
            for part in parts
        )
        begun = overshoot if markup.startswith(overshoot) else ""
        token_ids, rest = self.unfinished(self.fill(markup.removeprefix(begun), texts, views, spelt=True))
        return Observation(token_ids, views, begun, rest)

    def fill(self, markup: str, texts: Sequence[str], views: Sequence[Image.Image], spelt: bool = False) -> list[int]:
        """Tokenise trusted `markup`, with untrusted `texts` in its slots and `views` behind its placeholders.

        With `spelt`, not even a tag such as </think> in `texts` becomes the model's token for it.
        """
        next_text, next_view, encode = iter(texts), iter(views), self._spell if spelt else self.text
        token_ids: list[int] = []
        for piece in (piece for part in self._split(markup) for piece in self._split_words(part)):
            if piece == self._image_token:
                token_ids += self._image_ids(next(next_view).size)
            elif piece in self._added:
                token_ids.append(self._added[piece])
            else:
                token_ids += encode(re.sub(SLOT, lambda _: next(next_text), piece))
        return token_ids

    def _expand_placeholder(self, size: tuple[int, int]) -> list[int]:
        images = self._processor.image_processor
        if type(images).__name__.startswith("Qwen2VL"):  # which Qwen3 uses too. It can count without any pixels
            patches = images.get_number_of_image_patches(size[1], size[0], {})
            return [self.image_token_id] * (patches // images.merge_size**2)
        with self._lock:
            inputs = self._processor(
                text=[self._image_token], images=[Image.new("RGB", size)], add_special_tokens=False
            )
        return [int(token) for token in inputs["input_ids"][0]]
