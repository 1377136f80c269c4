# SPDX-License-Identifier: Apache-2.0
"""Every setting that docs/papers.md states is a real field's default."""

import re
from pathlib import Path

import pytest

from tests.support import rl_config

SECTIONS = (Path(__file__).parents[1] / "docs/papers.md").read_text(encoding="utf-8").split("\n## ")[1:]


@pytest.mark.parametrize(("recipe", "section"), zip(("taco", "argos"), SECTIONS, strict=True), ids=("taco", "argos"))
def test_stated_settings_are_the_defaults(recipe, section):
    settings = re.findall(r"`([\w.]+=[^`]+)`", section)
    assert len(settings) > 5 and rl_config(*settings, recipe=recipe) == rl_config(recipe=recipe)
