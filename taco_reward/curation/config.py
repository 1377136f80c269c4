# SPDX-License-Identifier: Apache-2.0
"""Each pipeline's settings, and the models that each profile stands for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from taco_reward.chat import ChatConfig
from taco_reward.errors import ConfigError
from taco_reward.sandbox import SandboxConfig
from taco_reward.utils.settings import Settings, parse_overrides
from taco_reward.verifier.config import PROFILES as TEACHERS
from taco_reward.verifier.config import VerifierConfig

_SMALL = TEACHERS["cpu"]["judge"]
PROFILES: dict[str, dict[str, Any]] = {
    "gpu": {
        "device": "cuda",
        "base": {"model": "Qwen/Qwen2.5-VL-7B-Instruct", "url": "http://127.0.0.1:8003/v1"},
        "judge": TEACHERS["gpu"]["judge"],
        "teacher": TEACHERS["gpu"]["judge"],
        "locator": "pointer",
        "batch_size": 16,
        "max_tokens": 1024,
    },
    "cpu": {
        "device": "cpu",
        **dict.fromkeys(("base", "judge", "teacher"), _SMALL),
        "locator": "verifier",
        "batch_size": 1,
        "max_tokens": 64,
    },
}


class CurationConfig(Settings):
    ORDER: ClassVar[tuple[str, ...]]  # the stages. Those that `stages` does not name are always on

    stages: Settings
    device: Literal["cpu", "cuda"]  # of the chat models that have no url
    max_tokens: int = Field(ge=1)  # of a written reply
    temperature: float = Field(default=1.0, gt=0)
    seed: int = Field(default=0, ge=0)
    max_retries: int = Field(default=9, ge=0)
    cache: Path | None = None
    workers: int = Field(default=1, ge=1)
    worker_cpus: int | None = Field(default=None, ge=1)
    batch_size: int = Field(ge=1)

    def is_on(self, stage: str) -> bool:
        return getattr(self.stages, stage, True)

    def active_stages(self) -> list[str]:
        return list(filter(self.is_on, self.ORDER))

    def chats(self) -> list[ChatConfig]:
        """The chat models that the active stages may ask."""
        raise NotImplementedError

    def needs_gpu(self) -> bool:
        return self.device == "cuda" and any(chat.url is None for chat in self.chats())

    def check(self) -> None:
        """Refuse settings that make no sense together."""
        if not any(map(self.is_on, type(self.stages).model_fields)):
            raise ConfigError("Every stage is off, so there is nothing to curate. Switch one on.")


class TacoConfig(CurationConfig):
    base: ChatConfig
    judge: ChatConfig
    attempts: int = Field(default=8, ge=1)
    max_solved: int | None = Field(default=None, ge=0)  # None drops only what every attempt solves
    rel_tol: float = Field(default=0.0, ge=0, lt=1)

    def check(self) -> None:
        super().check()
        if (self.max_solved or 0) >= self.attempts:
            raise ConfigError(f"max_solved={self.max_solved} of attempts={self.attempts} drops nothing. Lower it.")


class SftStages(Settings):
    answer: bool = True
    execute: bool = True
    necessity: bool = True
    quality: bool = True


class TacoSftConfig(TacoConfig):
    ORDER = ("input", "format", "answer", "execute", "necessity", "quality")

    stages: SftStages = SftStages()
    max_solved: int | None = Field(default=0, ge=0)
    without_call: Literal["keep", "drop"] = "keep"
    min_quality: float = Field(default=3.0, ge=1, le=5)
    sandbox: SandboxConfig = SandboxConfig()

    def chats(self) -> list[ChatConfig]:
        return [self.base] * self.stages.necessity + [self.judge] * self.stages.quality

    def check(self) -> None:
        super().check()
        if self.without_call == "drop" and not self.stages.necessity:
            raise ConfigError("without_call=drop is part of the necessity stage. Leave stages.necessity on.")


class RlStages(Settings):
    fidelity: bool = True
    difficulty: bool = True


class TacoRlConfig(TacoConfig):
    ORDER = ("input", "fidelity", "difficulty")

    stages: RlStages = RlStages()
    min_fidelity: float = Field(default=0.5, ge=0, le=1)

    def chats(self) -> list[ChatConfig]:
        return [self.base] * self.stages.difficulty + [self.judge] * self.stages.fidelity


class ArgosStages(Settings):
    propose: bool | None = None  # None follows `write`
    overlay: bool | None = None  # None follows `propose`
    write: bool = True
    verify: bool = True


class ArgosConfig(CurationConfig):
    ORDER = ("input", "propose", "overlay", "write", "screen", "verify")

    stages: ArgosStages = ArgosStages()
    teacher: ChatConfig
    verifier: VerifierConfig
    locator: Literal["pointer", "verifier"]
    max_objects: int = Field(default=4, ge=1)  # in each image, and events in a video
    traces: int = Field(default=4, ge=1)
    temperature: float = Field(default=0.7, gt=0)
    show_answer: bool = False
    threshold: float = Field(default=0.7, ge=0, le=1)  # above 2/3, which a trace can reach with no point right

    def is_on(self, stage: str) -> bool:
        on = getattr(self.stages, stage, True)
        return self.is_on("write" if stage == "propose" else "propose") if on is None else on

    def chats(self) -> list[ChatConfig]:
        teachers = self.verifier.teachers
        return [self.teacher] * self.stages.write + [c for c in (teachers.judge, teachers.pointer) if c and self._asks]

    def needs_gpu(self) -> bool:
        writer = self.stages.write and self.teacher.url is None and self.device == "cuda"
        return writer or (self._asks and self.verifier.teachers.device != "cpu")

    def check(self) -> None:
        super().check()
        if self.is_on("propose") and not self.stages.write:
            raise ConfigError("Proposals serve only the writer. Set stages.write=true, or leave stages.propose out.")
        if self.is_on("overlay") and not self.is_on("propose"):
            raise ConfigError("The overlay draws the proposals. Set stages.propose=true, or leave stages.overlay out.")
        if self.verifier.coordinates != "original":
            raise ConfigError("Stored traces point in the original's pixels. Leave verifier.coordinates out.")

    @property
    def _asks(self) -> bool:
        return self.stages.verify or self.is_on("propose")


CONFIGS: dict[str, type[CurationConfig]] = {"taco-sft": TacoSftConfig, "taco-rl": TacoRlConfig, "argos": ArgosConfig}


def load_config(pipeline: str, profile: str, overrides: Sequence[str] = ()) -> CurationConfig:
    kind, defaults = CONFIGS[pipeline], PROFILES[profile] | {"verifier": {"profile": profile}}
    config = parse_overrides(kind, overrides, {key: defaults[key] for key in defaults.keys() & kind.model_fields})
    config.check()
    if isinstance(config, TacoConfig) and config.base.url is None and config.base in config.chats():
        return config.model_copy(update={"base": _as_trained(config.base)})
    return config


def _as_trained(base: ChatConfig) -> ChatConfig:
    """A run's folder stands for its last checkpoint, which is examined at the image size that it was trained with."""
    if not Path(base.model).expanduser().is_dir():
        return base
    from taco_reward.tokens.checkpoint import find_model, with_saved

    model = find_model(base.model)
    return with_saved(base.model_copy(update={"model": model}), model, "taco")
