# SPDX-License-Identifier: Apache-2.0
"""TACO: its `taco.*` fields, and the parts of the library that it runs."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

from omegaconf import DictConfig

from taco_reward.backend import checks, cpu
from taco_reward.backend.launch import build_sampler
from taco_reward.backend.recipe import Recipe, given
from taco_reward.data.problem import Problem
from taco_reward.dialects.tool_traces import encode_for
from taco_reward.episode.config import CreditConfig, RunConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.metrics import summarise
from taco_reward.episode.protocols import CreditRule
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError
from taco_reward.evaluation.plan import plays_tools
from taco_reward.evaluation.toolless import ToollessRunner, toolless_template
from taco_reward.rewards.verified import prose_sample
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import POINTS, load_template, saved_template
from taco_reward.utils.settings import TermConfig, Word, parse_settings
from taco_reward.utils.targets import build
from taco_reward.verifier.config import Weights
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


class TacoConfig(CreditConfig, RunConfig):
    # What marks answers, unless there is a custom reward function. `verifier` leaves the probes to the rules.
    outcome: Literal["rules", "verl", "judge", "verifier"] = "rules"
    outcome_threshold: float = 0.5  # from this score of a reward function, an answer counts as right
    terms: dict[Word, TermConfig] = {}
    verifier: RewardConfig = RewardConfig.model_validate({})


def taco_config(config: DictConfig, key: str = "taco") -> TacoConfig:
    return parse_settings(
        TacoConfig, given(config, key) | {part: given(config, f"{key}.{part}") for part in ("sandbox", "tools")}, "taco"
    )


def credit_rule(taco: TacoConfig, norm_by_std: bool) -> CreditRule:
    spec = taco.credit or f"taco_reward.episode.evidence.{'CallValue' if taco.likelihood_probes else 'Ogar'}"
    return build(spec, CreditRule, "taco.credit", config=taco, norm_by_std=norm_by_std)


class Taco(Recipe):
    name, manager, verifier_key = "taco", "dapr", "taco.verifier"
    takes_probes = True

    @property
    def settings(self) -> TacoConfig:
        return taco_config(self.config)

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

    def verifier(self) -> RewardConfig | None:
        taco = self.settings
        if taco.outcome == "judge":
            return taco.verifier.model_copy(update={"weights": Weights(grounding=0, reasoning=0)})
        return taco.verifier if taco.outcome == "verifier" else None

    @property
    def wants_verdicts(self) -> bool:
        return self.settings.outcome == "verifier"

    def own_terms(self) -> dict[str, TermConfig]:
        return self.settings.terms

    def sample(self, episode: Episode, problem: Problem, extents: Any) -> Sample:
        return prose_sample(episode, problem)

    def credit(self) -> CreditRule | None:
        algorithm = self.config.algorithm
        return (
            credit_rule(self.settings, algorithm.norm_adv_by_std_in_grpo) if algorithm.adv_estimator == "ogar" else None
        )

    def summarise(self, episodes: list[Episode]) -> dict[str, float]:
        terms = summarise_verdicts([episode.verdict for episode in episodes if episode.verdict])
        return summarise(episodes) | {f"verifier/{name}": value for name, value in terms.items()}

    def refusals(self) -> Iterator[str]:
        config = self.config
        yield from checks.broken(config, _RULES)
        for name in given(config, "reward.reward_kwargs").keys() - checks.OVERLONG_FIELDS:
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
        if "evaluate" in config and taco.outcome == "judge":
            yield "taco.outcome=judge: take it out. An evaluation scores by its presets."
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

    def prepare(self, evaluation: Path | None) -> None:
        section, verifier = self.config.taco, self.verifier()
        if verifier and verifier.weights.grounding and not self.settings.prompt_template:
            # A policy that is never asked for points would score 0 on grounding throughout.
            if not (saved := saved_template(self.model.path)):
                checks.fill(section, "prompt_template", POINTS)
            elif "<point" not in load_template(self.model.path):
                raise ConfigError(
                    "The verifier scores points, but the template saved with the model asks for none. Set "
                    f"taco.prompt_template={POINTS}. If the cold start taught points unasked, set it to {saved}."
                )
        if evaluation:
            if self.config.evaluate.get("judge"):
                raise ConfigError("evaluate.judge: only recipe.argos.evaluate has a judge. Leave it out.")
            if not plays_tools(self.model.path, self.config.evaluate.tools, self.settings.max_calls):
                template = evaluation / "prompt.txt"
                template.write_text(toolless_template(self.model.path, section.prompt_template) + "\n", "utf-8")
                self.config.evaluate.tools, section.max_calls, section.prompt_template = False, 0, str(template)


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
