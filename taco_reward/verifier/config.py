# SPDX-License-Identifier: Apache-2.0
"""The verifier's settings, and the default teachers on a machine with GPUs and on one without."""

from typing import Any, Literal

from pydantic import Field, model_validator

from taco_reward.chat.protocol import ChatConfig
from taco_reward.data.problem import Scorer, Visual
from taco_reward.tokens.coordinates import Coordinates
from taco_reward.utils.settings import Settings, TermConfig

PROFILES: dict[str, dict[str, Any]] = {
    "gpu": {
        "device": "cuda",
        "cache_mb": 4096,  # Grounding DINO's view of a picture is up to 29 MB, and a step has 128 pictures
        "detector": "IDEA-Research/grounding-dino-base",
        "segmenter": "facebook/sam2.1-hiera-large",
        "pointer": {"model": "Qwen/Qwen3-VL-8B-Instruct", "url": "http://127.0.0.1:8001/v1"},
        "judge": {"model": "Qwen/Qwen3-VL-32B-Instruct", "url": "http://127.0.0.1:8002/v1"},
    },
    "cpu": {
        "device": "cpu",
        "cache_mb": 2304,  # SAM-2's is 16 MB
        "detector": "google/owlvit-base-patch32",
        "segmenter": "facebook/sam2.1-hiera-tiny",
        "pointer": None,
        "judge": {"model": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"},
    },
}


class Weights(Settings):
    accuracy: float = Field(default=1.0, gt=0)
    grounding: float = Field(default=1.0, ge=0)
    reasoning: float = Field(default=1.0, ge=0)


class Hint(Settings):
    scorer: Scorer | None = None
    visual: Visual | None = None


class TeachersConfig(Settings):
    device: str
    detector: str
    segmenter: str
    pointer: ChatConfig | None  # None lets a stand-in point
    judge: ChatConfig  # of events, answers, reasoning and relevance, and the model router
    encoder: str = "sentence-transformers/all-mpnet-base-v2"  # of labels and sentences
    entailment: str = "cross-encoder/nli-deberta-v3-base"  # finds reasoning and labels that contradict an answer
    cache_mb: int = Field(ge=1)  # for each model's views of pictures
    loader: str = "taco_reward.verifier.teachers.loading.load_teachers"


class VerifierConfig(Settings):
    profile: Literal["gpu", "cpu"] = "gpu"
    teachers: TeachersConfig
    weights: Weights = Weights()
    terms: dict[str, TermConfig] = Field(default={}, exclude_if=lambda terms: not terms)  # the user's own, by name
    gate: float = Field(default=0.5, ge=0, le=1)
    coordinates: Coordinates = "original"
    shown_max_pixels: int = Field(default=16384 * 28 * 28, ge=56 * 56)
    think_tags: Literal["required", "optional"] = "required"  # in a response that comes as text alone
    router: Literal["rules", "model"] = "rules"
    hints: dict[str, Hint] = {}  # by data_source
    bearing: Literal["auto", "judge", "encoder", "words", "none"] = "auto"  # what weighs each claim by its relevance
    reasoning: Literal["auto", "judge", "entailment", "probability"] = "auto"  # what scores the reasoning
    max_claims: int = Field(default=16, ge=1)
    judge_frames: int = Field(default=8, ge=2)
    cache_mb: int = Field(default=2048, ge=1)  # three quarters hold pictures, of up to 9 MB each
    max_retries: int = Field(default=5, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_profile(cls, values: Any) -> Any:
        given = values.get("teachers") or {}
        if not isinstance(given, dict):
            return values
        profile = PROFILES.get(str(values.get("profile")), PROFILES["gpu"])
        return {**values, "teachers": _overlay(profile, given)}


def _overlay(base: Any, changes: Any) -> Any:
    """A null among `changes` keeps the profile's value, so a config can list every field and still follow it."""
    if not isinstance(changes, dict):
        return base if changes is None else changes
    merged = dict(base) if isinstance(base, dict) else {}
    merged |= {key: value for key in changes if (value := _overlay(merged.get(key), changes[key])) is not None}
    return merged or base
