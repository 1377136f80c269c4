# SPDX-License-Identifier: Apache-2.0
"""Keeps text from passing for a prompt's instructions or a tokenizer's special tokens."""

import json
import re
import unicodedata

from PIL.Image import Image

from taco_reward.chat.protocol import Message

_BREAK = "\u200b"  # a zero-width space
# The first character of whatever is shaped like a special token. The tags that our prompts teach are spared.
_OPENER = re.compile(
    rf"<(?!{_BREAK}|/?(?:point|event|answer|code|sandbox_output)>)(?=[^\s<>]{{1,64}}>)"
    r"|\[(?=/?[gs]?[A-Z_]{3,32}\])"
    r"|/(?=nothink)"
)


def quote(text: str) -> str:
    """`text` on one line, between quotation marks that it cannot close."""
    return json.dumps(re.sub("[\x85\u2028\u2029]", "\n", text), ensure_ascii=False)


def quote_end(text: str, max_bytes: int) -> str:
    """Quote as much of the end of `text` as fits. A token holds a byte or more, so this bounds the tokens too."""
    while (size := len(defuse(quote(text)).encode())) > max_bytes and text:
        text = text[len(text) - len(text) * max_bytes // size :]
    return quote(text)


def defuse(text: str) -> str:
    """Break up spellings such as <|im_end|>, <think> and [gMASK], which a tokenizer would take for the real thing."""
    text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    return _OPENER.sub(rf"\g<0>{_BREAK}", text)


def restore(reply: str) -> str:
    """A model that copies a defused tag means the tag."""
    return reply.replace(_BREAK, "")


def forced(start: str) -> str:
    """The start of a reply, as the model gets it.

    A space belongs to the word after it, so no model has learnt to go on from a bare one.
    """
    return defuse(start).strip()


def gap(start: str) -> str:
    """The white space that `forced` takes from the end of `start`."""
    return start[len(start.rstrip()) :] if start.strip() else ""


def continuation(start: str, reply: str) -> str:
    """What follows `start`, given what the model wrote after `forced(start)`."""
    return restore(reply).removeprefix(gap(start))


def opens_thought(prompt: str) -> bool:
    """Whether a chat template has left the model inside <think>, where no verdict or answer comes."""
    return prompt.rstrip().endswith("<think>")


def defused_parts(message: Message) -> list[str | Image]:
    """Neighbouring texts are joined first: two halves could spell a special token."""
    parts: list[str | Image] = []
    for part in message:
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        elif part != "":
            parts.append(part)
    return [defuse(part) if isinstance(part, str) else part for part in parts]
