# SPDX-License-Identifier: Apache-2.0
"""A name that verl drops stops a run at its start, and the list of those names is complete."""

import ast
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from recipe.taco.recipe import sampler
from taco_reward.backend import verl_names
from taco_reward.errors import ConfigError

NOT_VERLS = {"_private", "_fsdp_wrapped_module", "_attn_implementation"}  # Ray's, torch's and transformers'


def test_this_verl_has_them_all():
    verl_names.require(verl_names.ALL)
    with pytest.raises(ConfigError, match="(?s)verl.gone:name, first.*FSDPEngine._gone, second"):
        verl_names.require({"verl.gone:name": "first", f"{verl_names._FSDP}:FSDPEngine._gone=": "second"})


@pytest.mark.parametrize("name", ["_val_metrics_update", "_run_prompt", "maybe_fix_3d_position_ids", "FileLogger"])
def test_override_or_assignment_that_would_silently_stop_applying_stops_the_run(monkeypatch, name):
    listed = next(each for each in verl_names.ALL if each.endswith(name))
    monkeypatch.delattr(resolve_name(listed[: -len(name) - 1]), name)
    with pytest.raises(ConfigError, match=f"{name}, to "):
        sampler(refill_fn=None)


def test_every_private_name_and_every_wrapped_one_is_listed():
    used, ours = set(), set(NOT_VERLS)
    for file in Path(verl_names.__file__).parent.rglob("*.py"):
        text = file.read_text()
        used |= set(re.findall(r'wrap_function_wrapper\(\w+, "(?:\w+\.)?([a-z_]\w*[a-z])"', text))
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute) and re.match(r"_[^_]", node.attr):
                is_on_self = isinstance(node.value, ast.Name) and node.value.id == "self"
                (ours if is_on_self else used).add(node.attr)
    listed = {re.split(r"[.:]", name.rstrip("="))[-1] for name in verl_names.ALL}
    assert len(used) > 20 and used - ours - listed == set()
