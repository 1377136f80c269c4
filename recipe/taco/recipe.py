# SPDX-License-Identifier: Apache-2.0
"""TACO: the parts of the library that it runs."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from taco_reward.backend import checks, cpu, multi_turn
from taco_reward.backend.checks import given
from taco_reward.backend.launch import build_sampler
from taco_reward.backend.recipe import Recipe
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.data.screening import matchable_rows, report_sentences
from taco_reward.dialects.tool_traces import encode_for
from taco_reward.episode.evidence import credit_rule
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.metrics import summarise
from taco_reward.episode.protocols import CreditRule
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import ConfigError, DataError
from taco_reward.evaluation.plan import plays_tools
from taco_reward.evaluation.toolless import ToollessRunner, toolless_template
from taco_reward.rewards.config import TacoConfig
from taco_reward.rewards.overlong import OVERLONG_FIELDS
from taco_reward.rewards.scoring import TacoScorer
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import POINTS, load_template, saved_template
from taco_reward.utils.settings import parse_settings
from taco_reward.verifier.layout import RewardConfig
from taco_reward.verifier.metrics import summarise_verdicts

_RULES: dict[str, checks.Rule] = {
    "actor_rollout_ref.rollout.agent.default_agent_loop": (("taco_agent",), "No other loop takes the probes."),
}
_FOR_LIKELIHOODS: dict[str, checks.Rule] = {
    "taco.probes": ((True,), "taco.likelihood_probes=true only changes their kind."),
    "actor_rollout_ref.rollout.name": (("vllm", cpu.NAME), "Likelihood probes rely on how it applies a logit bias."),
}
_OGARS = ("process_weight", "use_ogar", "use_dapr")
_OPTIONS = ("credit", "redundant_call_cost", "use_ogar", "use_dapr")


class Taco(Recipe):
    name, manager, verifier_key = "taco", "dapr", "taco.verifier"
    scorer_class = TacoScorer
    replaces = ("tool_agent", "single_turn_agent")
    verifies_other_loops = False

    @property
    def settings(self) -> TacoConfig:
        parts = {part: given(self.config, f"taco.{part}") for part in ("sandbox", "tools")}
        return parse_settings(TacoConfig, given(self.config, "taco") | parts, "taco")

    @property
    def template(self) -> str:
        return self.settings.template(self.model.path)

    def codec(self, processor: Any) -> Codec:
        return Codec(processor, self.template, self.settings)

    def encoder(self, processor: Any) -> Callable[[Problem], Trajectory]:
        return partial(encode_for, EpisodeRunner(self.codec(processor), self.settings, max_tokens=0))

    def runner(self, processor: Any) -> EpisodeRunner:
        kind = EpisodeRunner if self.config.get("evaluate", {}).get("tools", True) else ToollessRunner
        return kind(self.codec(processor), self.settings, self.config.actor_rollout_ref.rollout.response_length)

    def credit(self) -> CreditRule | None:
        algorithm = self.config.algorithm
        if algorithm.adv_estimator != "ogar":
            return None
        return credit_rule(self.settings, algorithm.norm_adv_by_std_in_grpo)

    def summarise(self, episodes: list[Episode]) -> dict[str, float]:
        terms = summarise_verdicts([episode.verdict for episode in episodes if episode.verdict])
        return summarise(episodes) | {f"verifier/{name}": value for name, value in terms.items()}

    def refusals(self) -> Iterator[str]:
        config = self.config
        yield from checks.broken(config, _RULES)
        for name in given(config, "reward.reward_kwargs").keys() - OVERLONG_FIELDS:
            yield f"reward.reward_kwargs.{name}: take it out. `dapr` reads only DAPO's overlong buffer there."
        uses_ogar = config.algorithm.adv_estimator == "ogar" and not config.trainer.val_only
        if uses_ogar and config.actor_rollout_ref.rollout.n < 2:
            yield "actor_rollout_ref.rollout.n=1: set it to 2 or more. A group of one has no advantage."
        if uses_ogar and config.actor_rollout_ref.actor.policy_loss.loss_mode == "geo_mean":
            yield (
                "actor_rollout_ref.actor.policy_loss.loss_mode=geo_mean: choose another. "
                "It averages the advantage over a response, which undoes OGAR's gates."
            )
        taco = self.settings
        if uses_ogar and not taco.probes and not taco.credit:
            yield "taco.probes=false: OGAR's gates follow the probes. Set it to true, or algorithm.adv_estimator=grpo."
        if config.algorithm.adv_estimator != "ogar":
            yield from checks.broken(config, _at_defaults(_OPTIONS, "Only algorithm.adv_estimator=ogar would read it."))
        if config.reward.custom_reward_function.path and taco.outcome in ("judge", "verifier"):
            yield f"taco.outcome={taco.outcome}: take it out, or reward.custom_reward_function. Each marks the answer."
        if taco.outcome_threshold != TacoConfig().outcome_threshold and not self.has_function:
            yield "taco.outcome_threshold: take it out. Only a reward function gives graded scores."
        if taco.likelihood_probes:
            from taco_reward.backend.rl.policy import takes_logit_bias  # which imports Ray

            yield from checks.broken(config, _FOR_LIKELIHOODS)
            if not takes_logit_bias(config.actor_rollout_ref.rollout):
                yield "taco.likelihood_probes=true needs a logit bias. Use vLLM, without speculative decoding."
            if not taco.credit:
                yield from checks.broken(config, _at_defaults(_OGARS, "Likelihood probes have a rule of their own."))
        yield from _verifier_refusals(taco)
        rule = self.credit()
        if not (hasattr(rule, "config") or "config" in getattr(rule, "keywords", ())):  # a class, or a bound function
            unread = ("accuracy_weight", "process_weight", *_OPTIONS[1:])
            checks.warn_unread(config, _at_defaults(unread, "This run's credit rule does not read it."))
        if self.has_function:
            checks.warn_unread(config, _at_defaults(("rel_tol",), "A reward function marks the answers."))

    def unread_fields(self) -> dict[str, checks.Rule]:
        return multi_turn.unread_with_tools(self.config)

    def adopt_verls_fields(self) -> None:
        super().adopt_verls_fields()
        multi_turn.adopt_tools(self.config)

    def prepare(self) -> None:
        verifier = self.verifier()
        if verifier and verifier.weights.grounding and not self.settings.prompt_template:
            # A policy that is never asked for points would score 0 on grounding throughout.
            saved = saved_template(self.model.path)
            if not saved:
                checks.fill(self.config, "taco.prompt_template", POINTS)
            elif "<point" not in load_template(self.model.path):
                raise ConfigError(
                    "The verifier scores points, but the template saved with the model asks for none. Set "
                    f"taco.prompt_template={POINTS}. If the cold start taught points unasked, set it to {saved}."
                )

    def prepare_evaluation(self, folder: Path) -> None:
        taco, evaluate = self.config.taco, self.config.evaluate
        if evaluate.get("judge") and self.settings.outcome != "judge":
            raise ConfigError("evaluate.judge: set taco.outcome=judge in its place, as in training.")
        if not plays_tools(self.model.path, evaluate.tools, self.settings.max_calls):
            template = folder / "prompt.txt"
            template.write_text(toolless_template(self.model.path, taco.prompt_template) + "\n", "utf-8")
            evaluate.tools, taco.max_calls, taco.prompt_template = False, 0, str(template)

    def usable_rows(self, files: ProblemFiles) -> list[int]:
        if self.has_function or self.settings.outcome == "judge":
            return super().usable_rows(files)
        usable = matchable_rows(files)
        report_sentences(files, usable)
        return usable

    def require_usable(self, problem: Problem) -> None:
        if not self.has_function and self.settings.outcome != "judge" and problem.unmatchable():
            raise DataError("the ground truth is a sentence. Leave such rows out, or set taco.outcome=judge")


def _at_defaults(names: Iterable[str], reason: str) -> dict[str, checks.Rule]:
    return {f"taco.{name}": ((TacoConfig.model_fields[name].default,), reason) for name in names}


def _verifier_refusals(taco: TacoConfig) -> Iterator[str]:
    verifier = taco.verifier
    if taco.outcome != "verifier":
        untouched = RewardConfig.model_validate({"profile": verifier.profile})
        read: dict[str, Any] = {"teachers": {"judge": {"model"}}}  # which follows the backend
        if taco.outcome == "judge":
            read = dict.fromkeys(("teachers", "layout", "max_retries", "cache_mb"), True)
        values, defaults = (each.model_dump(exclude=read) for each in (verifier, untouched))
        for name in (name for name in values if values[name] != defaults.get(name)):
            yield f"taco.verifier.{name} would be ignored. Set taco.outcome=verifier too."
        return
    if verifier.gate == 0:
        yield "taco.verifier.gate=0: leave it out. A wrong answer could then beat a right one."
    if verifier.coordinates != "original":
        yield "taco.verifier.coordinates: leave it out. TACO's points are in the original's pixels, as its code is."


sampler = partial(build_sampler, Taco)  # for trainer.v1.sampler.custom_sampler
