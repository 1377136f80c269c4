# SPDX-License-Identifier: Apache-2.0
"""Meta-World's reach, seen from a camera behind the gripper. The answer is an action."""

import atexit
import warnings
from functools import cache
from random import Random
from typing import Any

import mujoco
import numpy as np
from gymnasium.wrappers import TimeLimit
from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
from metaworld.policies import SawyerReachV3Policy
from PIL import Image

from examples.embodied.world import SIDE, Step, World
from taco_reward.answers import read_action
from taco_reward.verifier.teachers.protocols import Mask

REACH = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE["reach-v3-goal-observable"]  # only the expert reads that state
HORIZON, REPEAT = 150, 10  # the simulator's steps in an episode, and for each action
CAMERA, FIELD_OF_VIEW = "behindGripper", 36
FINGERS = ("leftpad_geom", "rightpad_geom")
TOLERANCE = 0.2
VALUES = [tenths / 10 for tenths in range(-10, 11)]


@cache
def _renderer() -> mujoco.Renderer:
    """One serves every episode, since they differ only in their state."""
    model = REACH().model
    model.camera(CAMERA).fovy = FIELD_OF_VIEW
    model.site("goal").rgba = (0, 0.8, 0, 1)  # the arm and the puck are red too
    model.vis.quality.offsamples = 0  # smoothing would blend the masks' ids
    renderer = mujoco.Renderer(model, SIDE, SIDE)
    for dear in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
        renderer.scene.flags[dear] = False
    atexit.register(renderer.close)
    return renderer


class Control(World):
    words = [str(value) for value in VALUES]
    demonstrations = 6000
    question = "reach the goal"

    def __init__(self) -> None:
        self.arm = REACH()
        self.arm._freeze_rand_vec, self.arm.seeded_rand_vec = False, True  # each seed draws a goal of its own
        super().__init__(TimeLimit(self.arm, HORIZON))

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.arm.seed(options["seed"])  # its `reset` ignores a seed
        self.env.reset()
        self._observation, *_, info = self.env.step(np.zeros(4))  # the goal is drawn in its place only after a step
        return self._observation, info

    def step(self, answer: str) -> Step:
        action = read_action(answer)
        if len(action) != 4:
            action = [0.0] * 4
        for _ in range(REPEAT):
            self._observation, reward, _, truncated, info = self.env.step(np.clip(action, -1, 1))
            if info["success"] or truncated:
                break
        return self._observation, float(reward), bool(info["success"]), truncated, info

    def view(self) -> Image.Image:
        renderer = _renderer()
        renderer.disable_segmentation_rendering()
        renderer.update_scene(self.arm.data, CAMERA)
        return Image.fromarray(renderer.render())

    def masks(self) -> dict[str, Mask]:
        renderer, model = _renderer(), self.arm.model
        renderer.enable_segmentation_rendering()
        renderer.update_scene(self.arm.data, CAMERA)
        ids, kinds = np.moveaxis(renderer.render(), -1, 0)
        masks = {
            "gripper": (kinds == mujoco.mjtObj.mjOBJ_GEOM) & np.isin(ids, [model.geom(name).id for name in FINGERS]),
            "goal": (kinds == mujoco.mjtObj.mjOBJ_SITE) & (ids == model.site("goal").id),
        }
        return {label: mask for label, mask in masks.items() if mask.any()}

    def expert(self) -> list[float]:
        """Meta-World's script steers the wrist. Here it steers the fingertips, where success is measured."""
        observation = np.concatenate([self.arm.tcp_center, self._observation[3:]])
        with warnings.catch_warnings(action="ignore"):  # that the action will be clipped
            action = SawyerReachV3Policy().get_action(observation).clip(-1, 1)
        return [round(10 * value) / 10 for value in action]

    def truth(self, answer: list[float]) -> dict[str, Any]:
        return {"action": answer, "tolerance": TOLERANCE}

    def random(self, rng: Random) -> list[float]:
        return rng.choices(VALUES, k=4)
