# SPDX-License-Identifier: Apache-2.0
"""The chains' inputs and commands. A whole chain takes too long for a test; docs/results.md has a run of each."""

import os
import subprocess
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from typer.testing import CliRunner

from examples import chain_inputs
from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.rl.preflight import check_config
from taco_reward.cli import app
from taco_reward.curation.config import load_config
from tests.support import rl_config


def test_inputs_are_prepared_whole(tmp_path):
    chain_inputs.write_questions(tmp_path / "questions")
    chain_inputs.write_traces(tmp_path / "labels")
    for source in ("questions", "labels/traces.jsonl"):
        result = CliRunner().invoke(app, ["prepare", str(tmp_path / source), "--out", str(tmp_path / "out.parquet")])
        assert "Wrote 10 of 10 rows" in result.output


@pytest.mark.parametrize("recipe", ["taco", "argos"])
def test_every_setting_in_the_script_is_accepted(recipe, tmp_path):
    for program in ("python", "taco-reward"):
        (tmp_path / program).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / program).chmod(0o755)
    script = Path(__file__).parents[1] / f"examples/chain_{recipe}.sh"
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    printed = subprocess.check_output([script, "trainer.save_freq=1"], env=environment, text=True)
    commands = {words[1]: words[2:] for words in map(str.split, printed.splitlines())}

    for pipeline in {"taco": ["taco-sft", "taco-rl"], "argos": ["argos"]}[recipe]:
        assert load_config(pipeline, "cpu", [word for word in commands[pipeline] if "=" in word]).device == "cpu"
    with initialize_config_module(f"recipe.{recipe}.config", version_base=None):
        assert compose(f"{recipe}_sft", commands[f"recipe.{recipe}.sft"]).data.train_files.endswith("/sft.parquet")
    config = rl_config(*commands[f"recipe.{recipe}.main"], recipe=recipe)
    if recipe == "argos":
        config.argos.coordinates = "shown"  # or the model's config would be read
    check_config({"taco": Taco, "argos": Argos}[recipe](config))
    assert config.trainer.save_freq == 1
