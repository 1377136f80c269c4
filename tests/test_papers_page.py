# SPDX-License-Identifier: Apache-2.0
"""The manual's paper-to-code tables state real defaults, and its verl script is the one that the tests run."""

import re
from pathlib import Path

import pytest

from tests.support import rl_config

ROOT = Path(__file__).parents[1]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


TACO, ARGOS = read("docs/method.md").partition("\n## From paper to code\n")[2].split("\n### ")[1:]


@pytest.mark.parametrize(("recipe", "section"), [("taco", TACO), ("argos", ARGOS)], ids=("taco", "argos"))
def test_stated_settings_are_the_defaults(recipe, section):
    settings = re.findall(r"`([\w.]+=[^`]+)`", section)
    assert len(settings) > 5 and rl_config(*settings, recipe=recipe) == rl_config(recipe=recipe)


def test_manual_quotes_the_verl_script_and_the_recipe_lists_its_overrides():
    script = read("examples/from_verl.sh")
    assert script[script.index("GRPO=(") :] in read("docs/from-verl.md")
    overrides = script.partition("TACO=(")[2].partition(")")[0].split()
    assert overrides and "\n".join(overrides) in read("recipe/taco/README.md")
