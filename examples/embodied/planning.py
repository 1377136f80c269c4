# SPDX-License-Identifier: Apache-2.0
"""A BabyAI level, seen through the agent's own eyes. The answer is a plan."""

from random import Random
from typing import Any

import gymnasium
import numpy as np
from minigrid.core.actions import Actions
from minigrid.utils.baby_ai_bot import BabyAIBot
from PIL import Image

from examples.embodied.world import SIDE, Step, World
from taco_reward.answers import read_plan
from taco_reward.tokens.grammar import final_answer
from taco_reward.verifier.teachers.protocols import Mask

LEVEL = "BabyAI-GoToLocalS6N2-v0"
MOVES = ("left", "right", "forward")
TILE = SIDE // 7  # the agent sees 7 × 7 cells


class Planning(World):
    words = MOVES
    demonstrations = 10_000
    rl_settings = {"reward.custom_reward_function.path": __file__}

    def __init__(self) -> None:
        super().__init__(gymnasium.make(LEVEL, disable_env_checker=True))
        self.level: Any = self.unwrapped

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self.question = observation["mission"]
        return observation, info

    def step(self, answer: str) -> Step:
        plan = read_plan(answer)
        if not plan or not set(plan) <= set(MOVES):
            plan = ["done"]  # which does nothing
        for move in plan:
            observation, reward, terminated, truncated, _ = self.env.step(Actions[move])
            if terminated or truncated:
                break
        return observation, float(reward), terminated, truncated, {"success": float(reward) > 0}

    def view(self) -> Image.Image:
        return Image.fromarray(self.level.get_frame(tile_size=TILE, agent_pov=True))

    def masks(self) -> dict[str, Mask]:
        target = self.level.instrs.desc
        cells = np.zeros((7, 7), bool)
        for position in target.obj_poss:
            if self.level.agent_sees(*position):
                column, row = self.level.relative_coords(*position)
                cells[row, column] = True
        return {f"{target.color} {target.type}": cells.repeat(TILE, 0).repeat(TILE, 1)} if cells.any() else {}

    def expert(self) -> list[str]:
        """BabyAI's bot walks to the object, or else until it sees it. Like the model, it remembers no earlier view."""
        level = self.level
        start = level.agent_pos, level.agent_dir, level.step_count
        bot, is_searching, plan = BabyAIBot(self.env), not self.masks(), []
        while True:
            action = bot.replan()
            plan.append(action.name)
            if self.env.step(action)[2] or (is_searching and self.masks()):
                break
        level.agent_pos, level.agent_dir, level.step_count = start
        return plan

    def truth(self, answer: list[str]) -> dict[str, Any]:
        return {"plan": answer}

    def random(self, rng: Random) -> list[str]:
        return [rng.choice(MOVES)]


def compute_score(data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any]) -> float:
    """Runs a plan. It earns 1 if it reaches the object, or ends with it in view when it was not."""
    world = Planning()
    world.reset(seed=extra_info["seed"])
    for answer in extra_info["earlier"]:
        world.step(answer)
    is_searching = not world.masks()
    *_, info = world.step(final_answer(solution_str))
    return float(info["success"] or (is_searching and bool(world.masks())))
