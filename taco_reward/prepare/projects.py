# SPDX-License-Identifier: Apache-2.0
"""The layouts that we recognise, each as a change of columns into the plain one. docs/data.md names the sources."""

from collections.abc import Callable, Mapping
from functools import partial
from string import ascii_uppercase
from typing import Any

from taco_reward.data.cells import as_list, is_blank, is_typed_list, named_fields, one_text
from taco_reward.data.messages import conversation_fields, read_messages
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK
from taco_reward.data.verl_schema import is_verl_row, verl_fields
from taco_reward.errors import DataError
from taco_reward.tokens.grammar import ANSWER, THINK, TOOL_RESPONSE, TOOL_RESPONSE_END

Row = dict[str, Any]
VLMEVALKIT = "VLMEvalKit"
THYME_SFT = "Thyme-SFT"
VERL_LAYOUTS = ("verl", "DeepEyes")
QUESTION_COLUMNS = ("question", "problem")

_VIDEO_R1_SCORERS = {
    "multiple choice": "exact",
    "numerical": "exact",
    "regression": "within_5_percent",
    "free-form": "judge",
}


def recognise(columns: Mapping[str, Any]) -> tuple[str, Callable[[Row], Row]]:
    """The layout's name, and a function that takes the columns that it knows out of a row and gives plain fields."""

    def has(*names: str) -> bool:
        return all(name in columns for name in names)

    if is_verl_row(columns) and (has("reward_model") or isinstance(columns["prompt"], list)):
        return "DeepEyes" if has("env_name") else "verl", _verl
    if has("problem", "problem_type", "data_type", "path"):
        return "Video-R1", _video_r1
    if has("index", "question") and (has("image") or has("image_path")):
        return VLMEVALKIT, _vlmevalkit
    if has("pid", "question_type", "answer_type"):
        return "MathVista", _mathvista
    if has("question", "option", "image_path") and not has("image"):
        return "We-Math", lambda row: {"image": row.pop("image_path", None)}
    if has("question", "answers", "image_path") and not has("image") and not has("answer"):
        return "OCRBench", lambda row: {"image": row.pop("image_path", None), "answer": row.pop("answers", None)}
    if columns.keys() == {"question", "answer"} and "\n#### " in str(columns["answer"]):
        return "GSM8K", lambda row: {"image": [], "answer": str(row.pop("answer", "")).rpartition("\n#### ")[2]}
    if has("conversations") and not has("question"):
        return "LLaVA", partial(_chat, "conversations")
    if has("messages") and not has("question"):
        return "messages", partial(_chat, "messages")
    if has("question", "solution") and not has("answer"):
        return "Thyme-RL", lambda row: {"answer": row.pop("solution", None)}
    if has("question", "response") and not any(map(has, ("answer", "plan", "action"))):
        return THYME_SFT, _thyme_sft
    return "plain", lambda row: {}


def _verl(row: Row) -> Row:
    fields = verl_fields(row)
    if is_blank(fields["id"]):
        fields["id"] = fields["extra_info"].get("index")
    has_media = any((row | fields).get(name) for name in ("image", "images", "video", "videos", "image_1"))
    if not has_media and VIDEO_MARK not in f"{fields['history']}{fields['question']}":
        fields["image"] = []  # text-only. With a mark in its prompt, it is refused for the missing image
    return {name: value for name, value in fields.items() if name in ("question", "answer") or not is_blank(value)}


def _video_r1(row: Row) -> Row:
    kind, medium = (str(row.pop(name, "")).strip().lower() for name in ("problem_type", "data_type"))
    if medium not in ("image", "video"):
        raise DataError(f"`data_type` is {medium!r:.60}. Make it image or video")
    fields = {"question": row.pop("problem", None), "answer": row.pop("solution", None), medium: row.pop("path", None)}
    if not is_blank(process := row.pop("process", None)):  # its cold-start file
        fields["response"] = f"{process}\n{fields['answer']}"
    options = row.pop("options", None)
    fields["choices"] = options if kind == "multiple choice" else None
    return {"category": kind, "scorer": _VIDEO_R1_SCORERS.get(kind), **fields} | {
        name: row[name] for name in ("category", "scorer") if not is_blank(row.get(name))
    }


def _vlmevalkit(row: Row) -> Row:
    fields: Row = {"hint": row.pop("hint", None)}
    if "image" not in row:
        fields["image"] = row.pop("image_path", None)
    if "a" not in row and is_typed_list(row.get("multi-choice_options")):  # MME-RealWorld-Lite
        fields["choices"] = row.pop("multi-choice_options")
    if row.get("split") in ("2D", "3D") and not is_blank(row.get("prompt")):  # CV-Bench is asked in these words
        fields["question"] = row.pop("prompt")
    elif is_blank(row.get("question")) and not is_blank(row.get("query_wo")):  # MathVerse, where the image asks
        fields["question"] = row.pop("query_wo")
    answer: Any = row.get("answer")
    if is_typed_list(answer) and answer.strip()[1] in "'\"":  # the answers of several annotators
        accepted = list(dict.fromkeys(as_list(answer)))
        if len(accepted) > 1 and not is_blank(row.get("a")):
            raise DataError(f"it has options and several answers, {accepted!r:.60}. Choose one")
        fields["answer"] = accepted[0] if len(accepted) == 1 else repr(accepted)
    elif "question_type" in row and "answer_type" in row:
        fields |= _mathvista_ground_truth(row)
    return fields


def _mathvista(row: Row) -> Row:
    """Its own files keep the unit and the precision beside the question, and the model needs both."""
    for name, value in named_fields(row.pop("metadata", None) or {}, "`metadata`").items():
        row.setdefault(name, value)
    question = one_text(row.get("question"), "question")
    if not is_blank(unit := row.get("unit")):
        question += f" (Unit: {unit})"
    if row["answer_type"] == "float" and not is_blank(precision := row.get("precision")):
        places = str(precision).removesuffix(".0")
        question += f"\nRound to {places} decimal place{'s' * (places != '1')}."
    fields = {"question": question, "id": row.pop("pid"), **_mathvista_ground_truth(row)}
    if row.get("decoded_image"):  # on the Hub, where `image` is a path into an archive
        fields["image"] = row.pop("decoded_image")
    return fields


def _mathvista_ground_truth(row: Row) -> Row:
    """Always an option's text, even where that is a small number, or a letter: "A" among B, A, C is the second."""
    if is_blank(row.get("answer")):
        return {}
    text, choices = one_text(row["answer"], "answer"), as_list(row.get("choices"))
    if len(text) == 1 and text.isalpha() and text in choices[: len(ascii_uppercase)]:
        text = row["answer_option"] = str(row.get("answer_option") or ascii_uppercase[choices.index(text)])
    return {"answer": text}


def _chat(column: str, row: Row) -> Row:
    """The user's last message is the question. What follows it is the answer, or a trace if it thinks or calls."""
    conversation = read_messages(row.pop(column, None), column)
    turns = conversation.turns
    # Some data gives a tool's result as the user's turn.
    asked = [n for n, turn in enumerate(turns) if turn.role == "user" and not turn.content.startswith(TOOL_RESPONSE)]
    if not asked:
        raise DataError(f"`{column}` has no message from the user. Add one")
    conversation.turns, replies = turns[: asked[-1] + 1], turns[asked[-1] + 1 :]
    fields = {name: value for name, value in conversation_fields(conversation, row, column).items() if value}
    reply = "".join(
        f"{TOOL_RESPONSE}{turn.content}{TOOL_RESPONSE_END}" if turn.role == "tool" else turn.content for turn in replies
    )
    if len(replies) > 1 or (reply.lstrip().startswith(THINK) and ANSWER in reply):
        fields["response"] = reply
    if len(replies) == 1:
        fields["answer"] = reply
    return fields


def _thyme_sft(row: Row) -> Row:
    # Its computation split has rows without an image.
    empty = "image" in row and not any(as_list(row["image"])) and IMAGE_MARK not in str(row.get("question"))
    return {"image": []} if empty else {}
