# SPDX-License-Identifier: Apache-2.0
"""The base of every typed config section."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from taco_reward.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def parse_settings(model: type[Model], values: Mapping[Any, Any], section: str) -> Model:
    """Validate `values`, naming each bad field as the user would type it."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = (
            f"{'.'.join(map(str, (section, *problem['loc'])))}={problem['input']!r}: {problem['msg']}"
            for problem in error.errors()
        )
        raise ConfigError("\n".join(lines)) from None
