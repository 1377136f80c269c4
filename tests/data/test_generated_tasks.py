# SPDX-License-Identifier: Apache-2.0
"""The tasks of the experiments are what the manual says of them."""

import asyncio
from itertools import product
from statistics import fmean

import pytest
from transformers import AutoProcessor

from taco_reward.demo.practice import RememberingPython
from taco_reward.demo.tasks import panels, signs
from taco_reward.episode.config import EpisodeConfig
from taco_reward.images import load_image
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Codec
from taco_reward.tools.python import PythonTool


def has_ink(image):
    return image.getchannel("R").getextrema()[0] < 130


def test_one_panel_and_one_cell_of_it_show_a_tiny_letter():
    for problem in panels.RARE.problems(16, "test")[1::2]:
        image = load_image(problem.images[0])
        (red,) = [panel for panel in range(4) if has_ink(panels.magnify(image, panel))]
        cells = [cell for cell in product(range(4), repeat=2) if has_ink(panels.magnify(image, red, *cell))]
        assert problem.category == "hard" and cells == [panels.CELL]


def test_cold_start_of_the_harmless_task_is_eager_and_no_call_spoils_an_easy_answer():
    easy = panels.HARMLESS.traces(200, "test")[::2]
    assert fmean("<code>" in trace.response for trace in easy) > 0.6
    assert all(trace.response.endswith(f"<answer>{trace.truth}</answer>") for trace in easy)


def test_held_out_signs_are_on_photos_that_training_never_saw():
    seen, unseen = ({p.data_source for p in signs.problems(40, seed)} for seed in ("rl", "held-out"))
    assert len(seen) == 6 and len(unseen) == 4 and not seen & unseen


@pytest.mark.parametrize("codes", [["zoom(0)"], ["x = 2", "print(x)"], ["x = 3", "print(x)"], ["1 / 0"]])
def test_remembered_results_are_the_sandboxes(qwen, codes):
    config = EpisodeConfig(sandbox=SandboxConfig(preload=panels.HELPER))
    prompts = [
        *map(
            Codec(AutoProcessor.from_pretrained(qwen), "$question", config).prompt, panels.HARMLESS.problems(3, "test")
        )
    ]

    async def results(tool):
        found = []
        for prompt in prompts * 2:
            async with tool.open(prompt) as run:
                found.append([await run({"code": code}) for code in codes])
        await tool.close()
        return found

    assert asyncio.run(results(RememberingPython(config))) == asyncio.run(results(PythonTool(config)))
