# SPDX-License-Identifier: Apache-2.0
"""A group and its episodes as the gallery shows them, cut to a bounded size."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from taco_reward.credit import Segment
from taco_reward.data.problem import IMAGE_MARK
from taco_reward.episode.record import PYTHON, UNKNOWN, Call, Credit, Episode, ScoredClaim
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.report.groups import advantage, has_signal, reward_of

LONG, SHORT = 2400, 160  # characters of a span or a question, and of an answer or a label
MAX_ROLLOUTS, MAX_PARTS, MAX_CLAIMS, MAX_IMAGES = 64, 16, 12, 8
CARD_BYTES, PART_BYTES = 300, 100  # of markup, at least
_TITLES = {Segment.PRE: "before the call", Segment.CODE: "call", Segment.POST: "after the call"}
T = TypeVar("T")
Marked = tuple[Episode, bool]  # and whether its answer is right
Picture = tuple[str, str]  # a caption and a file


@dataclass(frozen=True)
class Part:
    title: str
    text: str
    trained: bool  # observations are in no loss
    credit: Credit | None = None
    error: str | None = None  # a call's
    unseen: bool = False  # a call's output that did not fit the response

    @property
    def total(self) -> float:
        return self.credit.accuracy + (self.credit.process or 0) if self.credit else 0


@dataclass(frozen=True)
class Answer:
    name: str
    text: str
    right: bool
    grade: float | None  # from a user's reward function


@dataclass(frozen=True)
class Card:
    """One rollout."""

    reward: float | None
    advantage: Credit | None
    right: bool
    outcome: str
    well_formed: bool
    error: str | None  # the last line of its first call that failed
    answers: list[Answer]  # the probes' in order, then the final one
    figures: list[tuple[str, float]]  # Δ, and the terms of the reward
    parts: list[Part]
    claims: list[ScoredClaim]
    images: list[Picture]  # its crops and drawings
    left_out: list[str]


@dataclass(frozen=True)
class Group:
    split: str
    step: int | None  # None in an evaluation
    source: str
    label: str
    question: str
    truth: str
    images: list[Picture]  # the prompt's
    cards: list[Card]  # those that the user chose first, and then the best
    size: int
    mean_reward: float | None
    signal: bool | None  # None where no rollout is compared with another
    left_out: list[str]

    def files(self) -> list[str]:
        return [file for shown in (self.images, *(card.images for card in self.cards)) for _, file in shown]

    def least_bytes(self) -> int:
        """That it takes in the page, without its images."""
        parts = sum(PART_BYTES + len(part.text) + len(part.error or "") for card in self.cards for part in card.parts)
        return len(self.question) + CARD_BYTES * (1 + len(self.cards)) + parts


def outcome_of(episode: Episode) -> str:
    return episode.score.outcome.value if episode.score else ""


def clip(value: object, limit: int = LONG) -> str:
    """Keeps both ends, since the answer is at the last. A ground truth need not be text."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if len(text) <= limit + 60:
        return text
    return f"{text[: limit // 2]} [… {len(text) - limit:,} characters left out …] {text[-limit // 2 :]}"


def question_of(episode: Episode) -> str:
    options = "".join(f"\n{chr(65 + n)}. {text}" for n, text in enumerate((episode.choices or [])[:26]))
    return episode.question.replace(IMAGE_MARK, "").strip() + options


def make_group(split: str, step: int | None, marked: Sequence[Marked], is_chosen: Callable[[Marked], bool]) -> Group:
    episodes = [episode for episode, _ in marked]
    first, rewards = episodes[0], [reward for episode in episodes if (reward := reward_of(episode)) is not None]
    shown = sorted(marked, key=lambda pair: not is_chosen(pair))[:MAX_ROLLOUTS]
    cards = [_card(*pair) for pair in sorted(shown, key=lambda pair: (is_chosen(pair), *_rank(pair[0])), reverse=True)]
    inputs = max(([image for image in images_of(episode) if image[0] == "input"] for episode in episodes), key=len)
    return Group(
        split=split,
        step=step,
        source=clip(first.data_source, SHORT),
        label=clip(" · ".join(filter(None, (first.data_source, first.category, f"row {first.index}"))), SHORT),
        question=clip(question_of(first)),
        truth=clip(first.truth, SHORT),
        images=inputs[:MAX_IMAGES],
        cards=cards,
        size=len(episodes),
        mean_reward=fmean(rewards) if rewards else None,
        signal=has_signal(episodes) if split == "train" and len(episodes) > 1 else None,
        left_out=_left_out(rollouts=len(episodes) - MAX_ROLLOUTS, images=len(inputs) - MAX_IMAGES),
    )


def _rank(episode: Episode) -> tuple[float, float]:
    credit = advantage(episode)
    return episode.reward, (credit and credit.process) or 0


def _left_out(**extra: int) -> list[str]:
    return [f"{count} {name}" for name, count in extra.items() if count > 0]


def _card(episode: Episode, right: bool) -> Card:
    parts, claims = parts_of(episode), episode.verdict.claims if episode.verdict else []
    images = [image for image in images_of(episode) if image[0] != "input"]
    return Card(
        reward=reward_of(episode),
        advantage=advantage(episode),
        right=right,
        outcome=outcome_of(episode),
        well_formed=episode.well_formed,
        error=next((clip(it.error.strip().rpartition("\n")[2], SHORT) for it in episode.calls if it.error), None),
        answers=_answers(episode, right),
        figures=[(clip(name, SHORT), value) for name, value in _figures(episode) if value is not None],
        parts=ends(parts),
        claims=[claim.model_copy(update={"label": clip(claim.label, SHORT)}) for claim in claims[:MAX_CLAIMS]],
        images=images[-MAX_IMAGES:],
        left_out=_left_out(
            segments=len(parts) - MAX_PARTS, claims=len(claims) - MAX_CLAIMS, images=len(images) - MAX_IMAGES
        ),
    )


def _figures(episode: Episode) -> list[tuple[str, float | None]]:
    score, verdict = episode.score, episode.verdict
    figures: list[tuple[str, float | None]] = [("Δ", score.delta)] if score and episode.a1 else []
    if verdict:
        figures += [("verifier", verdict.reward)] if score or episode.terms else []
        figures += [("accuracy", verdict.accuracy)] if verdict.accuracy not in (0, 1) else []
        figures += [("grounding", verdict.grounding), ("reasoning", verdict.reasoning), *verdict.terms.items()]
    return [*figures, *episode.terms.items()]


def _answers(episode: Episode, right: bool) -> list[Answer]:
    score, answers = episode.score, []
    graded = score.graded if score else None
    if score:
        between = [f"after call {n}" for n, _ in enumerate(episode.between, 1)]
        names = ["before (a1)"] * bool(episode.a1) + between + ["after (a2)"] * bool(episode.a2)
        grades = score.probe_scores() if graded or score.likelihoods else [None] * len(names)
        answers = [
            Answer(name, clip(probe.text, SHORT) + " [cut off]" * probe.truncated, mark == 1, grade)
            for name, probe, mark, grade in zip(names, episode.probes(), score.probe_marks(), grades, strict=False)
        ]
    return [*ends(answers), Answer("final", clip(episode.answer, SHORT), right, graded.final if graded else None)]


def ends(things: list[T]) -> list[T]:
    return things if len(things) <= MAX_PARTS else [*things[: MAX_PARTS - 1], things[-1]]


def parts_of(episode: Episode, limit: int = LONG) -> list[Part]:
    parts, rounds = [], iter(episode.rounds())
    for span in episode.spans:
        if span.segment != Segment.OTHER:
            title = _TITLES[span.segment] if episode.calls else "response"
            parts.append(Part(title, clip(span.text, limit), True, span.credit))
        else:
            parts += [_output(call, limit) for call in next(rounds, ())]
    # Where not even a notice fitted, the response ends without a span for the last calls' output.
    return parts + [_output(call, limit) for calls in rounds for call in calls]


def _output(call: Call, limit: int) -> Part:
    """Without the call format's markup, and with a count in place of its images."""
    title = "output" if call.tool in (PYTHON, UNKNOWN) else f"output of {clip(call.tool, SHORT)}"
    images = f"[{call.images} image{'s' * (call.images > 1)}]" if call.images else ""
    text = "\n".join(filter(None, (call.stdout.strip(), images))) or ("" if call.error else "[nothing]")
    error = clip(call.error.strip(), limit) if call.error else None
    return Part(title, clip(text, limit), False, error=error, unseen=not call.shown)


def images_of(episode: Episode) -> list[Picture]:
    files = episode.image_files
    drawings = len(files) - episode.drawings
    crops = drawings - sum(call.images for call in episode.calls if call.shown)
    return [("points" if n >= drawings else "crop" if n >= crops else "input", file) for n, file in enumerate(files)]


def embed(folder: Path, file: str, side: int) -> str | None:
    """A data URL of new pixels, never the file's own bytes. None unless it is an image that lies inside `folder`."""
    try:
        path = (folder / file).resolve()
        if not (path.is_relative_to(folder.resolve()) and path.is_file()):
            return None
        image, buffer = load_image(path), io.BytesIO()
    except (DataError, OSError, ValueError, RuntimeError):  # the last is a loop of links
        return None
    image.thumbnail((side, side))
    image.save(buffer, "WEBP", quality=65, method=2)  # under half of a JPEG's bytes
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
