# SPDX-License-Identifier: Apache-2.0
"""The expert's demonstrations, as rows with grounded traces."""

import json
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any

from examples.embodied.masks import SavedMasks, middle
from examples.embodied.world import World, spell
from taco_reward.verifier.teachers.protocols import Mask

STRAY_SHARE = 0.3  # of the steps are random, so that the expert also shows how to recover


def write_rows(world: World, rows: int, first_seed: int, folder: Path) -> Path:
    """Write the rows into `folder`, beside their images and masks, and return their file."""
    folder.mkdir(parents=True)
    teacher, source = SavedMasks(folder), folder / "rows.jsonl"
    with source.open("w") as file:
        for index, (answer, state) in enumerate(islice(_decisions(world, first_seed), rows)):
            view, masks = world.view(), world.masks()
            view.save(folder / f"{index}.png", compress_level=1)
            teacher.save(view, masks)
            question = f"{world.question}<image>"  # with the text first, each patch can ask whether it is meant
            row = {"image": f"{index}.png", "question": question, **world.truth(answer), "extra_info": state}
            print(json.dumps(row | {"visual": "synthetic", "response": trace(masks, answer)}), file=file)
    return source


def trace(masks: dict[str, Mask], answer: list[Any]) -> str:
    points = ['<point x="{}" y="{}">{}</point>'.format(*middle(mask), label) for label, mask in masks.items()]
    return f"<think>{''.join(points) or 'not in view'}</think><answer>{spell(answer)}</answer>"


def _decisions(world: World, first_seed: int) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Pauses at each decision, with the expert's answer and what it takes to come back to that state."""
    for seed in count(first_seed):
        world.reset(seed=seed)
        rng, is_over = Random(seed), False
        earlier: list[str] = []
        while not is_over:
            answer = world.expert()
            yield answer, {"seed": seed, "earlier": earlier.copy()}
            earlier.append(spell(world.random(rng) if rng.random() < STRAY_SHARE else answer))
            _, _, terminated, truncated, _ = world.step(earlier[-1])
            is_over = terminated or truncated
