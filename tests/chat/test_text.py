# SPDX-License-Identifier: Apache-2.0
"""Text stays text."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.chat import quote
from taco_reward.chat.text import defuse, defused_parts, quote_end, restore

SPECIAL = [
    *("<|im_end|>", "<|image_pad|>", "<tool_call>", "<think>", "</think>"),  # Qwen
    *("<|user|>", "[gMASK]", "[MASK]", "<sop>", "/nothink", "<|begin_of_box|>"),  # GLM
    *("<image>", "<end_of_utterance>", "<row_1_col_1>", "<im_patch>", "|<EXTRA_TOKENS_0>|"),  # SmolVLM and Molmo
    *("<##IMAGE##>", "</s>", "[/INST]", "<｜end▁of▁sentence｜>"),
]
PIECES = [*SPECIAL, *(token[:3] for token in SPECIAL), *(token[3:] for token in SPECIAL), *'<>"\\\n\u2028\ud800\0 a𒀀']
texts = st.lists(st.sampled_from(PIECES), max_size=12)
seeded = settings(derandomize=True, deadline=None, max_examples=200)


@seeded
@given(texts)
def test_no_parts_spell_a_special_token(pieces):
    sent = "".join(defused_parts(pieces))
    assert not [token for token in SPECIAL if token in sent]
    assert restore(sent) == "".join(pieces).replace("\ud800", "?")


def test_ordinary_text_and_our_own_tags_are_untouched():
    text = 'If a < b and [1, 2] > c/d: <point x="1" y="2">cup</point> <answer>[A]</answer>'
    assert defuse(text) == text


@seeded
@given(texts.map("".join), st.integers(2, 80))
def test_a_quotation_is_one_line_that_closes_only_at_its_end(text, limit):
    assert len(quote(text).splitlines()) == 1
    assert json.loads(quote(text)) == text.replace("\u2028", "\n")
    assert len(defuse(quote_end(text, limit)).encode()) <= limit
    assert json.loads(quote(text)).endswith(json.loads(quote_end(text, limit)))
