# SPDX-License-Identifier: Apache-2.0
"""Everything that can be found wrong with an RL run before any model loads."""

import logging
import math

from omegaconf import DictConfig

from recipe.taco.settings import TacoConfig, taco_config
from taco_reward.backend import checks
from taco_reward.backend.dataset import ProblemDataset
from taco_reward.backend.launch import anchor_paths
from taco_reward.data.problem import Problem
from taco_reward.data.screening import check_rows, describe, report_sentences
from taco_reward.episode.codec import Codec
from taco_reward.episode.prompt import load_template
from taco_reward.errors import ConfigError, DataError
from taco_reward.sandbox import Sandbox

logger = logging.getLogger(__name__)

_ONE_TURN = "The episode is one assistant turn in TACO's format, tokenised once."
_MULTI_TURN: dict[str, checks.Rule] = {
    "enable": ((True,), "For episodes without calls, set taco.max_calls=0."),
    "max_assistant_turns": ((None,), "Use taco.max_calls."),
    "max_user_turns": ((None,), "Use taco.max_calls."),
    "max_parallel_calls": ((1,), "The calls of an episode run in order."),
    "max_tool_response_length": ((None,), "Use taco.sandbox.max_output_chars."),
    "tool_response_truncate_side": ((None,), "The sandbox cuts its own output."),
    "tool_config_path": ((None,), "The sandbox is the only tool. Add helpers with taco.sandbox.preload."),
    "function_tool_path": ((None,), "The sandbox is the only tool. Add helpers with taco.sandbox.preload."),
    "use_inference_chat_template": ((False,), _ONE_TURN),
    "tokenization_sanity_check_mode": ((None,), _ONE_TURN),
    "format": ((None,), _ONE_TURN),
    "num_repeat_rollouts": ((None,), "Use actor_rollout_ref.rollout.n."),
}
_RULES: dict[str, checks.Rule] = {
    "actor_rollout_ref.rollout.agent.default_agent_loop": (("taco_agent",), "No other loop takes the probes."),
    "reward.reward_manager.name": (("dapr",), "No other manager scores the probes."),
    **{f"actor_rollout_ref.rollout.multi_turn.{name}": rule for name, rule in _MULTI_TURN.items()},
}
_OGAR_RULES: dict[str, checks.Rule] = {
    "actor_rollout_ref.actor.policy_loss.loss_mode": (
        ("vanilla", "dppo_tv", "dppo_kl", "gspo", "sapo", "gpg", "clip_cov", "cispo"),
        "The others average the advantage over a response, or add a penalty that two channels would count twice.",
    ),
}


def preflight(config: DictConfig) -> None:
    """Raise on the first problem. Fill in the fields that follow from others."""
    taco = check_config(config)
    paths = ("data.train_files", "data.val_files", "taco.prompt_template")
    anchor_paths(config, *paths, "trainer.default_local_dir", "trainer.resume_from_path")
    checks.check_rollout_engine(config)
    model = config.actor_rollout_ref.model
    processor = checks.load_processor(model, "actor_rollout_ref.model", config.trainer.device == "cpu")
    codec = Codec(processor, load_template(model.path, taco.prompt_template), taco)
    _reserve_probe_room(config, len(codec.probe_suffix) + taco.probe_max_tokens)

    train = _check_data(config, "train", codec, taco)
    _fit_epochs(config, len(train))
    if config.data.val_files:
        _check_data(config, "val", codec, taco)
    else:
        # verl builds a validation loader whether or not it validates.
        config.data.val_files, config.trainer.val_before_train = config.data.train_files, False

    # A preload that fails, or a machine that cannot isolate, shows here and not as lost groups.
    with Sandbox(**taco.sandbox.model_dump()) as sandbox, sandbox.session(train.files[0].images) as session:
        session.run("pass")


def check_config(config: DictConfig) -> TacoConfig:
    taco = taco_config(config)
    checks.require(config, _RULES)
    checks.check_rl_config(config)
    if config.algorithm.adv_estimator == "ogar":
        checks.require(config, _OGAR_RULES)
        if config.actor_rollout_ref.rollout.n < 2 and not config.trainer.val_only:
            raise ConfigError("actor_rollout_ref.rollout.n=1: set it to 2 or more. A group of one has no advantage.")
    if not config.data.train_files:
        raise ConfigError("data.train_files is not set. Name a .jsonl or .parquet file, or a list of them.")
    if not config.data.val_files and (config.trainer.test_freq > 0 or config.trainer.val_only):
        raise ConfigError("data.val_files is not set, but trainer.test_freq or trainer.val_only asks for it. Set it.")
    return taco


def _reserve_probe_room(config: DictConfig, probe_tokens: int) -> None:
    rollout = config.actor_rollout_ref.rollout
    needed = rollout.prompt_length + rollout.response_length + probe_tokens
    if rollout.max_model_len is None:
        rollout.max_model_len = needed
    elif rollout.max_model_len < needed:
        raise ConfigError(
            f"actor_rollout_ref.rollout.max_model_len={rollout.max_model_len}: set it to null, or to {needed} or more. "
            "A full prompt and response must leave room for a probe."
        )


def _check_data(config: DictConfig, split: str, codec: Codec, taco: TacoConfig) -> ProblemDataset:
    dataset = ProblemDataset(config.data[f"{split}_files"], config.data, config.data[f"{split}_max_samples"])
    files, limit = dataset.files, config.actor_rollout_ref.rollout.prompt_length
    too_long_to_probe: list[int] = []

    def check(problem: Problem) -> None:
        if (length := len(codec.prompt(problem).token_ids)) > limit:
            raise DataError(
                f"the prompt takes {length} tokens, and data.max_prompt_length is {limit}. "
                "Raise that, or lower taco.max_pixels"
            )
        if not problem.choices and len(codec.text(problem.truth)) > taco.probe_max_tokens:
            too_long_to_probe.append(problem.index)

    check_rows(files, dataset.positions, check)
    report_sentences(files, dataset.matchable)
    if too_long_to_probe:
        logger.warning(
            "Calls can earn no credit where the truth is longer than taco.probe_max_tokens=%d; raise it: %s",
            taco.probe_max_tokens,
            describe(files, sorted(too_long_to_probe)),
        )
    return dataset


def _fit_epochs(config: DictConfig, rows: int) -> None:
    batch = config.data.train_batch_size
    if rows < batch:
        raise ConfigError(f"data.train_batch_size={batch}, but there are only {rows} usable rows. Lower it.")
    if steps := config.trainer.total_training_steps:
        # Otherwise verl stops when the epochs run out: early, and without its last checkpoint.
        config.trainer.total_epochs = max(config.trainer.total_epochs, math.ceil(steps / (rows // batch)))
