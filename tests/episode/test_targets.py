# SPDX-License-Identifier: Apache-2.0
"""A `_target_` is built from a package or a file, or refused with the fix."""

from typing import Protocol

import pytest

from taco_reward.episode.protocols import Tool
from taco_reward.errors import ConfigError
from taco_reward.utils.targets import build

SOURCE = """
from dataclasses import dataclass

async def scaled(value, by=1): return value * by
def hasty(value): return value

@dataclass
class Mine:
    codec: object
    size: int = 1
    schema = {}
    def open(self, prompt): ...

class Nameless:
    def open(self, prompt): ...

class Shut:
    schema = {}
    def open(self): ...
"""


class Term(Protocol):
    async def __call__(self, value): ...


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


def test_class_gets_its_arguments_and_what_it_asks_for_and_a_function_is_bound(file):
    tool = build({"_target_": f"{file}:Mine", "size": 3}, Tool, "key", codec="codec", config="unasked")
    assert (tool.codec, tool.size) == ("codec", 3)
    assert build({"_target_": f"{file}:scaled", "by": 2}, Term, "key").keywords == {"by": 2}


@pytest.mark.parametrize(
    ("spec", "protocol", "fix"),
    [
        ({"size": 1}, Tool, "package.module.Name"),
        ({"_target_": "no.such.Thing"}, Tool, "No module named 'no'"),
        ({"_target_": "FILE:Missing"}, Tool, "file.py:Name"),
        ({"_target_": "FILE:Mine", "colour": 1}, Tool, "colour"),
        ({"_target_": "FILE:Nameless"}, Tool, "attribute schema"),
        ({"_target_": "FILE:Shut"}, Tool, r"def open\(prompt\)"),
        ({"_target_": "FILE:hasty"}, Term, "must be async"),
        ({"_target_": "FILE:scaled", "times": 2}, Term, "times"),
    ],
)
def test_wrong_target_names_its_key_and_the_fix(file, spec, protocol, fix):
    spec = {name: value.replace("FILE", str(file)) if name == "_target_" else value for name, value in spec.items()}
    with pytest.raises(ConfigError, match=f"taco.mine.*{fix}"):
        build(spec, protocol, "taco.mine")
