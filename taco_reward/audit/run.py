# SPDX-License-Identifier: Apache-2.0
"""Plays an audit as two evaluations of one model, with its tools and without. Each resumes by itself."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from random import Random

from pydantic import Field

from taco_reward.audit.controls import answers_after
from taco_reward.credit import Segment
from taco_reward.episode.policy import Policy
from taco_reward.episode.record import Audited, Episode, Reading, Span
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import ConfigError
from taco_reward.evaluation.losses import require_enough
from taco_reward.evaluation.presets import PLAIN, PRESETS
from taco_reward.evaluation.scores import mark_episode, score_folder
from taco_reward.evaluation.settings import StandaloneConfig
from taco_reward.evaluation.standalone import Evaluation
from taco_reward.rewards.functions import bare_response
from taco_reward.tokens.grammar import as_written

WITH_TOOLS, WITHOUT_TOOLS = "with-tools", "without-tools"


class AuditConfig(StandaloneConfig):
    """It samples as RL does."""

    probes: bool = True
    n: int = Field(default=8, ge=1)
    temperature: float = Field(default=1.0, ge=0)
    batch_size: int = Field(default=128, ge=1, exclude=True)  # prompts in a step. It changes no episode
    pictured_items: int | None = Field(default=64, ge=0)  # a training set may be large


class _Arm(Evaluation):
    recipe = "taco"  # also for a model that Argos trained

    async def _score(self, episode: Episode, trajectory: Trajectory, policy: Policy) -> None:
        await super()._score(episode, trajectory, policy)
        benchmark, item = self._files.asked[episode.index]
        preset, prompt = PRESETS[benchmark.preset], trajectory.prompt
        worths: dict[str, float] = {}

        async def worth(answer: str) -> float:
            """Of the answer alone, so that a reward for calling does not count as a gain from it."""
            if answer not in worths:
                span = Span(segment=Segment.PRE, tokens=1, text=as_written(bare_response(answer), episode.thought))
                bare = episode.model_copy(update=dict(answer=answer, spans=[span], calls=[], a1=None, a2=None))
                await self._scorer.score_episode(bare, prompt.problem, prompt.extents)
                worths[answer] = await mark_episode(preset, bare, item)
            return worths[answer]

        readings = []
        rng = Random(f"{self._config.seed} {episode.index} {trajectory.token_ids}")
        for real, control in await answers_after(self._runner, policy, episode, trajectory, rng):
            # Nobody knows whether an answer that was cut off is right.
            gain = 0 if real.is_cut_off or control.is_cut_off else await worth(real.text) - await worth(control.text)
            readings.append(Reading(real=real.text, control=control.text, gain=gain))
        # A function may find an answer where we see no tag.
        score = await worth(episode.answer) if episode.answer else await mark_episode(preset, episode, item)
        episode.audit = Audited(score=score, prompt_tokens=len(prompt.token_ids), readings=readings)


async def play_audit(
    model: str, paths: Sequence[str], config: AuditConfig, out: Path, encoding: str | None = None
) -> list[str]:
    """Return the notes on items that are in no figure."""
    if config.likelihood_probes or not (config.probes and config.evaluate.tools):
        raise ConfigError("An audit sets probes, likelihood_probes and evaluate.tools itself. Leave them out.")

    def arm(tools: bool) -> _Arm:
        # Training knows no presets, and its rows may bear a benchmark's name.
        evaluate = config.evaluate.model_copy(update={"tools": tools, "presets": config.evaluate.presets or PLAIN})
        return _Arm(model, paths, config.model_copy(update={"evaluate": evaluate}), encoding)

    with_tools, without_tools = arm(tools=True), arm(tools=False)  # both are checked before either plays
    if not with_tools.max_calls:
        raise ConfigError(f"{model} would make no call, so there is nothing to audit. Set max_calls=3.")

    async def play(arm: _Arm, name: str) -> list[str]:
        scores = await asyncio.to_thread(score_folder, await arm.run(out / name))
        require_enough(scores, config.max_failure_rate, "run the same command again: it plays only those")
        if scores.macro.left_out:
            scores.notes.append(f"{scores.macro.left_out} items are left out: their ground truth is a sentence.")
        return scores.notes

    notes = await play(with_tools, WITH_TOOLS)
    without_tools.policy = with_tools.policy
    notes += await play(without_tools, WITHOUT_TOOLS)
    return list(dict.fromkeys(notes))
