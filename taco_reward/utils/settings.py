# SPDX-License-Identifier: Apache-2.0
"""The base of every typed config section."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from taco_reward.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)
Word = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]  # safe in a config, a terminal and a metric's name


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def part(self, kind: type[Model]) -> Model:
        """The fields of `kind` that have been set here."""
        return kind(**{name: getattr(self, name) for name in self.model_fields_set & kind.model_fields.keys()})


class TermConfig(Settings):
    """A reward term's. Its further fields are `_target_` and the target's arguments."""

    model_config = ConfigDict(extra="allow")

    weight: float = Field(default=1.0, ge=0)


def parse_settings(model: type[Model], values: Mapping[Any, Any], section: str) -> Model:
    """Validate `values`, naming each bad field as the user would type it."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = (
            f"{'.'.join(map(str, (section, *problem['loc']))).lstrip('.')}={problem['input']!r}: {problem['msg']}"
            for problem in error.errors()
        )
        raise ConfigError("\n".join(lines)) from None


def parse_overrides(model: type[Model], overrides: Sequence[str], base: Mapping[str, Any] | None = None) -> Model:
    """From a command line's `key=value` arguments."""
    from omegaconf import OmegaConf

    values = OmegaConf.create(dict(base or {}))
    for override in overrides:
        try:
            if "=" not in override:
                raise ValueError("it has no =")
            values.merge_with_dotlist([override.lstrip("+")])
        except Exception as error:  # OmegaConf passes YAML's errors on
            raise ConfigError(f"{override}: write a setting as key=value ({error}).") from None
    return parse_settings(model, OmegaConf.to_container(values), "")  # type: ignore[arg-type]
