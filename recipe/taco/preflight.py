# SPDX-License-Identifier: Apache-2.0
"""Everything that can be found wrong with an RL run before any model loads."""

import logging
from collections import defaultdict

from omegaconf import DictConfig

from recipe.taco.settings import TacoConfig, taco_config
from recipe.taco.verified import ask_for_points, check_outcome
from taco_reward.backend import checks
from taco_reward.backend.checkpoints import follow_checkpoint
from taco_reward.backend.rl.checks import check_rl_config
from taco_reward.backend.rl.dataset import MatchableDataset
from taco_reward.backend.rl.preflight import check_data, find_processor, fit_context
from taco_reward.backend.rl.teacher_needs import TeacherNeeds
from taco_reward.data.problem import Problem
from taco_reward.data.screening import describe, report_sentences
from taco_reward.episode.config import CreditConfig
from taco_reward.errors import ConfigError
from taco_reward.sandbox import Sandbox
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import POINTS, load_template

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
_WITHOUT_OGAR_RULES: dict[str, checks.Rule] = {
    f"taco.{name}": ((CreditConfig.model_fields[name].default,), "Only algorithm.adv_estimator=ogar would read it.")
    for name in ("credit_per_call", "redundant_call_cost", "blame_ending", "use_ogar", "use_dapr")
}
_OGAR_RULES: dict[str, checks.Rule] = {
    "taco.probes": (
        (True,),
        "OGAR's gates follow the probes. To train without them, set algorithm.adv_estimator=grpo.",
    ),
    "actor_rollout_ref.actor.policy_loss.loss_mode": (
        ("vanilla", "dppo_tv", "dppo_kl", "gspo", "sapo", "gpg", "clip_cov", "cispo"),
        "The others average the advantage over a response, or add a penalty that two channels would count twice.",
    ),
}


def preflight(config: DictConfig) -> None:
    """Raise on the first problem. Fill in the fields that follow from others."""
    follow_checkpoint(config, "taco")
    taco = check_config(config)
    processor = find_processor(config, "taco")
    needs = TeacherNeeds(taco.verifier, "taco.verifier") if taco.outcome == "verifier" else None
    if taco.prompt_template == POINTS:
        config.taco.prompt_template = POINTS  # it has just been taken for a relative path
    if needs and taco.verifier.weights.grounding:
        ask_for_points(config)
    codec = Codec(processor, load_template(config.actor_rollout_ref.model.path, config.taco.prompt_template), taco)
    fit_context(config, codec.probe_room + taco.probe_max_tokens)

    too_long_to_probe: defaultdict[str, list[int]] = defaultdict(list)

    def note(split: str, problem: Problem) -> None:
        if needs:
            needs.add(problem)
        if taco.probes and not problem.options and len(codec.text(problem.truth)) > taco.probe_max_tokens:
            too_long_to_probe[split].append(problem.index)

    datasets = check_data(config, "taco", MatchableDataset, codec, note)
    if needs:
        needs.settle(config)
    for dataset in datasets.values():
        report_sentences(dataset.files, dataset.usable)
    for split, positions in too_long_to_probe.items():
        logger.warning(
            "Calls can earn no credit where the truth is longer than taco.probe_max_tokens=%d; raise it: %s",
            taco.probe_max_tokens,
            describe(datasets[split].files, sorted(positions)),
        )

    # A preload that fails, or a machine that cannot isolate, shows here and not as lost groups.
    with Sandbox(**taco.sandbox.model_dump()) as sandbox, sandbox.session(datasets["train"].files[0].images) as session:
        session.run("pass")


def check_config(config: DictConfig) -> TacoConfig:
    taco = taco_config(config)
    checks.require(config, _RULES)
    check_rl_config(config)
    check_outcome(taco)
    if config.trainer.val_only:
        return taco
    if config.algorithm.adv_estimator == "ogar":
        checks.require(config, _OGAR_RULES)
        if config.actor_rollout_ref.rollout.n < 2:
            raise ConfigError("actor_rollout_ref.rollout.n=1: set it to 2 or more. A group of one has no advantage.")
    else:
        checks.require(config, _WITHOUT_OGAR_RULES)
    return taco
