# SPDX-License-Identifier: Apache-2.0
"""Scores a checkpoint with TACO's episodes: `python -m recipe.taco.evaluate [backend=cpu] key=value …`."""

from pathlib import Path

import hydra
from omegaconf import DictConfig, OmegaConf

from taco_reward.backend.launch import choose_device
from taco_reward.backend.rl.evaluation import LOOPS, TEMPLATE, offer_trainer_config, run_evaluation
from taco_reward.errors import ConfigError, plain_errors

offer_trainer_config("taco")


def preflight(config: DictConfig, folder: Path) -> None:
    from recipe.taco import preflight as training  # verl's modules read the device as they are imported
    from taco_reward.backend.checkpoints import follow_checkpoint

    if config.evaluate.get("judge"):
        raise ConfigError("evaluate.judge: only recipe.argos.evaluate has a judge. Leave it out.")
    follow_checkpoint(config, "taco")
    trained_without_calls = config.saved.get("max_calls") == 0  # it is played as it was trained, prompt and all
    if not (config.evaluate.tools and (config.taco.max_calls or trained_without_calls)):
        _turn_tool_off(config, folder)
    training.preflight(config)


def _turn_tool_off(config: DictConfig, folder: Path) -> None:
    from recipe.taco.verified import ask_for_points
    from taco_reward.backend import checks
    from taco_reward.evaluation.toolless import toolless_template

    key = "actor_rollout_ref.rollout.agent.agent_loop_config_path"
    checks.require(config, {key: ((None,), "With the tool off, the evaluation brings its own loop.")})
    loop = {
        "name": "taco_agent",
        "_target_": "taco_reward.backend.evaluation_trainer.toolless_loop",
        "loop": "recipe.taco.agent_loop.TacoAgentLoop",
    }
    OmegaConf.save(OmegaConf.create([loop]), folder / LOOPS)
    OmegaConf.update(config, key, str(folder / LOOPS))
    config.evaluate.tools, config.taco.max_calls = False, 0
    taco, model = config.taco, config.actor_rollout_ref.model
    checks.load_processor(model, "actor_rollout_ref.model", config.trainer.device == "cpu")  # names a bad path
    if taco.outcome == "verifier" and taco.verifier.weights.grounding:
        ask_for_points(config)
    (folder / TEMPLATE).write_text(toolless_template(model.path, taco.prompt_template) + "\n", encoding="utf-8")
    taco.prompt_template = str(folder / TEMPLATE)


@hydra.main(config_path="config", config_name="taco_evaluate", version_base=None)
def main(config: DictConfig) -> None:
    with plain_errors():
        choose_device(config)
        run_evaluation(config, "taco", preflight)


if __name__ == "__main__":
    main()
