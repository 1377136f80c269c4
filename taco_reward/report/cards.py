# SPDX-License-Identifier: Apache-2.0
"""An episode as the gallery shows it, cut to a bounded size."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

from taco_reward.credit import Segment
from taco_reward.data.problem import IMAGE_MARK
from taco_reward.episode.record import Call, Credit, Episode, Probe, Score
from taco_reward.episode.verdict import ScoredClaim
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.tokens.grammar import OUTPUT, OUTPUT_END

LONG, SHORT = 2400, 160  # characters of a span or a question, and of an answer or a label
MAX_PARTS, MAX_CLAIMS, MAX_IMAGES = 16, 12, 8
IMAGE_SIZE = (384, 384)
_TITLES = {Segment.PRE: "before the call", Segment.CODE: "code", Segment.POST: "after the call"}


@dataclass(frozen=True)
class Part:
    title: str
    text: str
    trained: bool  # observations are in no loss
    credit: Credit | None = None

    @property
    def total(self) -> float:
        return self.credit.accuracy + (self.credit.process or 0) if self.credit else 0


@dataclass(frozen=True)
class Card:
    split: str
    step: int
    source: str
    question: str
    truth: str
    answer: str
    right: bool
    outcome: str
    well_formed: bool
    score: Score | None
    probes: list[tuple[str, Probe, int | None]]  # each one's name, and its mark
    terms: dict[str, float]
    parts: list[Part]
    claims: list[ScoredClaim]
    images: list[tuple[str, str]]  # a caption and a file
    left_out: list[str]


def is_right(episode: Episode) -> bool:
    return episode.score.final == 1 if episode.score else bool(episode.verdict and episode.verdict.accuracy)


def outcome_of(episode: Episode) -> str:
    return episode.score.outcome.value if episode.score else ""


def clip(text: str, limit: int = LONG) -> str:
    """Keeps both ends, since the answer is at the last."""
    if len(text) <= limit + 60:
        return text
    return f"{text[: limit // 2]} [… {len(text) - limit:,} characters left out …] {text[-limit // 2 :]}"


def make_card(episode: Episode, split: str, step: int) -> Card:
    scored, verdict = episode.score or episode.verdict, episode.verdict
    terms = {"reward": scored.reward if scored else None}
    terms |= {"verifier": verdict.reward} if verdict and episode.score else {}
    terms |= {"grounding": verdict.grounding, "reasoning": verdict.reasoning} if verdict else {}
    parts, claims, images = _parts(episode), verdict.claims if verdict else [], _images(episode)
    extra = {
        "segments": len(parts) - MAX_PARTS,
        "claims": len(claims) - MAX_CLAIMS,
        "images": len(images) - MAX_IMAGES,
    }
    options = "".join(f"\n{chr(65 + n)}. {text}" for n, text in enumerate((episode.choices or [])[:26]))
    return Card(
        split=split,
        step=step,
        source=clip(" · ".join(filter(None, (episode.data_source, episode.category, f"row {episode.index}"))), SHORT),
        question=clip(episode.question.replace(IMAGE_MARK, "").strip() + options),
        truth=clip(episode.truth, SHORT),
        answer=clip(episode.answer, SHORT),
        right=is_right(episode),
        outcome=outcome_of(episode),
        well_formed=episode.well_formed,
        score=episode.score,
        probes=_probes(episode),
        terms={name: value for name, value in terms.items() if value is not None},
        parts=parts if len(parts) <= MAX_PARTS else [*parts[: MAX_PARTS - 1], parts[-1]],
        claims=[claim.model_copy(update={"label": clip(claim.label, SHORT)}) for claim in claims[:MAX_CLAIMS]],
        images=images[:1] + images[1:][1 - MAX_IMAGES :],  # the last are the crops and the drawings
        left_out=[f"{count} {name}" for name, count in extra.items() if count > 0],
    )


def _probes(episode: Episode) -> list[tuple[str, Probe, int | None]]:
    if not (score := episode.score):
        return []
    between = list(zip(episode.between, score.between, strict=False))[:MAX_PARTS]
    named = [(f"after call {n}", probe, mark) for n, (probe, mark) in enumerate(between, 1)]
    return [
        (name, probe.model_copy(update={"text": clip(probe.text, SHORT)}), mark)
        for name, probe, mark in [("a1", episode.a1, score.a1), *named, ("a2", episode.a2, score.a2)]
        if probe
    ]


def _parts(episode: Episode) -> list[Part]:
    parts, calls = [], iter(episode.calls)
    for span in episode.spans:
        if span.segment != Segment.OTHER:
            parts.append(
                Part(_TITLES[span.segment] if episode.calls else "response", clip(span.text), True, span.credit)
            )
        elif call := next(calls, None):
            parts.append(Part("output", clip(_output(call, span.text)), False))
    return parts


def _output(call: Call, seen: str) -> str:
    """What the model saw, with a count in place of its images' special tokens."""
    if not call.shown:
        return seen.removeprefix(OUTPUT).removesuffix(OUTPUT_END)
    images = f"[{call.images} image{'s' * (call.images > 1)}]" if call.images else ""
    return "\n".join(filter(None, (call.stdout.strip(), call.error, images))) or "[nothing]"


def _images(episode: Episode) -> list[tuple[str, str]]:
    files = episode.image_files
    drawings = len(files) - episode.drawings
    crops = drawings - sum(call.images for call in episode.calls if call.shown)
    return [("points" if n >= drawings else "crop" if n >= crops else "input", file) for n, file in enumerate(files)]


def embed(folder: Path, file: str) -> str | None:
    """A data URL of new pixels, never the file's own bytes. None unless it is an image that lies inside `folder`."""
    try:
        path = (folder / file).resolve()
        if not (path.is_relative_to(folder.resolve()) and path.is_file()):
            return None
        image, buffer = load_image(path), io.BytesIO()
    except (DataError, OSError, ValueError, RuntimeError):  # the last is a loop of links
        return None
    image.thumbnail(IMAGE_SIZE)
    image.save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
