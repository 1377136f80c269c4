# SPDX-License-Identifier: Apache-2.0
"""The settings that shape an episode. A recipe or a command reads them, and hands them to `EpisodeRunner`."""

from typing import Any

from pydantic import Field

from taco_reward.errors import ConfigError
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Views
from taco_reward.tokens.prompt import ASK_FOR_ANSWER, LIST_IMAGES, load_template
from taco_reward.utils.settings import Settings, Word
from taco_reward.utils.time_limit import DEFAULT_SECONDS

Spec = str | dict[str, Any]  # a `_target_` with its arguments, the target alone, or one of the short names below
DIALECTS = {name: f"taco_reward.dialects.{name}.{name.title()}" for name in ("thyme", "hermes", "plain")}
TOOLS = {
    "python": "taco_reward.tools.python.PythonTool",
    "image_zoom_in_tool": "taco_reward.tools.zoom.ZoomTool",
    "verl": "taco_reward.backend.verl_tools.load",
}
CUSTOM = "custom"  # what a checkpoint saves in place of any target that is not ours, and of verl's files


class EpisodeConfig(Views):
    dialect: Spec | None = None  # None is thyme if Python is the only tool, and hermes otherwise
    tools: dict[Word, bool | Spec | None] = {}  # Python, unless this names another. `true` switches on one of ours
    max_calls: int = Field(default=3, ge=0)  # the calls of one turn count as one
    max_parallel_calls: int = Field(default=1, ge=1)  # those of one turn that are run
    tool_timeout: float = Field(default=DEFAULT_SECONDS, gt=0)  # of one call of a user's tool
    probes: bool = True
    likelihood_probes: bool = False  # score the ground truth, and decode no answer
    probe_max_tokens: int = Field(default=16, ge=1)
    rel_tol: float = Field(default=0.0, ge=0, lt=1)
    max_retries: int = Field(default=2, ge=0)
    sandbox: SandboxConfig = SandboxConfig()

    @staticmethod
    def plain(max_retries: int = 2) -> "EpisodeConfig":
        """For Argos: one turn, and no tools."""
        return EpisodeConfig(dialect="plain", max_calls=0, max_retries=max_retries)

    @property
    def can_probe(self) -> bool:
        return self.probes and self.max_calls > 0

    @property
    def dialect_name(self) -> str:
        """A key of `DIALECTS`, or `CUSTOM`."""
        if self.dialect is None:
            return "thyme" if self._named_tools().keys() <= {"python"} else "hermes"
        same = (name for name, target in DIALECTS.items() if self.dialect in (name, target, {"_target_": target}))
        return next(same, CUSTOM)

    def dialect_spec(self) -> Spec:
        if self.dialect == CUSTOM:
            raise ConfigError(_name_it("a dialect of its own", "dialect._target_"))
        return DIALECTS.get(self.dialect_name) or self.dialect or ""

    def tool_specs(self) -> dict[str, dict[str, Any]]:
        for key, spec in (specs := self._named_tools()).items():
            if spec["_target_"] == CUSTOM:
                field = "tool_config_path or function_tool_path" if key == "verl" else "_target_"
                raise ConfigError(_name_it(f"the tool `{key}`", f"tools.{key}.{field}, or set tools.{key}=false"))
        return specs

    def template(self, model: str) -> str:
        """The prompt template for `model`. The default one teaches Thyme's format, so other dialects have theirs."""
        other = LIST_IMAGES if "python" in self._named_tools() else ASK_FOR_ANSWER
        return load_template(model, self.prompt_template, default=None if self.dialect_name == "thyme" else other)

    def to_save(self) -> dict[str, Any]:
        """The dialect and tools, in words that name no code and no file."""
        tools: dict[str, Any] = {}
        for key, spec in self._named_tools().items():
            is_ours = key != "verl" and spec.pop("_target_") == TOOLS.get(key)
            tools[key] = (spec or True) if is_ours else CUSTOM
        return {"dialect": self.dialect_name, "tools": tools or {"python": False}}

    def _named_tools(self) -> dict[str, dict[str, Any]]:
        named = {key: spec for key, spec in self.tools.items() if spec not in (None, False)}
        if not named and self.tools.get("python") is None:
            named = {"python": True}
        given = {key: {"_target_": spec} if isinstance(spec, str) else spec for key, spec in named.items()}
        return {k: {"_target_": TOOLS.get(k)} | (spec if isinstance(spec, dict) else {}) for k, spec in given.items()}


def _name_it(what: str, fix: str) -> str:
    return f"The model was trained with {what}, and a checkpoint never chooses code to run. Name it in {fix}."


class CreditConfig(Settings):
    """The weights of the paper's two advantages, and departures from its credit rules."""

    likelihood_probes: bool = False  # these have a default rule of their own
    credit: Spec | None = None  # a `CreditRule`. None is OGAR, as the fields below set it
    accuracy_weight: float = Field(default=1.0, ge=0)
    process_weight: float = Field(default=0.15, ge=0)
    redundant_call_cost: float = Field(default=0.0, ge=0, lt=1)  # from 1, it would rank with a misleading call
    use_ogar: bool = True
    use_dapr: bool = True


class RunConfig(Settings):
    """How a trainer handles its episodes."""

    max_failure_rate: float = Field(default=0.1, ge=0, lt=1)
    max_concurrent_episodes: int = Field(default=256, ge=1)
    image_episodes_per_step: int = Field(default=4, ge=0)
