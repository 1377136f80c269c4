# SPDX-License-Identifier: Apache-2.0
"""What a cold start and then TACO teach SmolVLM-256M, measured on photos that neither has seen.

    python -m benchmarks.pretrained_gain

It trains a LoRA adapter on the language model, without Ray, at views of 256 pixels.
"""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import torch
import typer
from peft import LoraConfig, get_peft_model
from transformers.utils import logging as transformers_logging

from benchmarks.gains import Measures, report
from examples.train_smolvlm import save_base
from taco_reward.decoding.views import remember_views
from taco_reward.demo.comparison import step_rates
from taco_reward.demo.learner import Learner
from taco_reward.demo.practice import Practice, RememberingPython
from taco_reward.demo.stages import fresh_folder
from taco_reward.demo.tasks import signs
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.evidence import Ogar
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Request, Sampling
from taco_reward.episode.record import Episode
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.dapr import Scorer
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Codec, Prompt

CONFIG = CreditConfig(max_calls=1, probe_max_tokens=4, sandbox=SandboxConfig(preload=signs.HELPER))
TRACES, PROBLEMS, HELD_OUT = 240, 64, 100


async def untrained(policy: LocalPolicy, codec: Codec, prompts: Sequence[Prompt]) -> Measures:
    """It knows neither our format nor the tool, so it is led to the word, and is right if its reply holds that."""
    cue = codec.text(" The word on the sign is")
    replies = await asyncio.gather(
        *(policy.generate(Request(p.token_ids + cue, p.views, 6, (), GREEDY)) for p in prompts)
    )
    texts = [codec.decode(reply.token_ids).lower() for reply in replies]
    return {"greedy": [prompt.problem.truth in text for prompt, text in zip(prompts, texts, strict=True)]}


async def measure(practice: Practice, prompts: Sequence[Prompt]) -> Measures:
    greedy, sampled = [[episode for episode, _ in await practice.play(prompts, how)] for how in (GREEDY, Sampling())]

    def right(episodes: list[Episode], photo: str | None = None) -> list[float]:
        return [bool(e.score and e.score.final == 1) for e in episodes if photo in (None, e.data_source)]

    calls = {f"calls on {kind}": [len(e.calls) for e in sampled if e.category == kind] for kind in ("easy", "hard")}
    by_photo = {f"greedy on {photo}": right(greedy, photo) for photo in signs.HELD_OUT.photos}
    return {"greedy": right(greedy), "sampled": right(sampled), **calls, **by_photo}


async def experiment(out: Path, seed: int, sft_steps: int, rl_steps: int) -> None:
    started = time.monotonic()
    save_base(out / "base")
    policy = LocalPolicy(str(out / "base"), seed=seed, max_batch=64, prefix_cache=True)
    remember_views(policy.decoder.model)  # the vision tower stays frozen
    codec, scorer, tool = Codec(policy.processor, "$question", CONFIG), Scorer(CONFIG), RememberingPython(CONFIG)
    held_out = [*map(codec.prompt, signs.HELD_OUT.problems(HELD_OUT, f"held-out {seed}"))]
    report("As published", base := await untrained(policy, codec, held_out))

    async def score(episode: Episode, _: Prompt) -> None:
        episode.score = await scorer.score(episode)

    def practice(probes: bool) -> Practice:
        runner = EpisodeRunner(codec, CONFIG.model_copy(update={"probes": probes}), max_tokens=72)
        runner.tools["python"] = tool
        return Practice(learner, runner, score)

    torch.manual_seed(seed)
    adapter = LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*_proj")
    adapted, learner = get_peft_model(policy.decoder.model, adapter), Learner(policy)
    traces = [encode_trace(codec, trace) for trace in signs.TRAINING.traces(TRACES, f"sft {seed}")]
    learner.imitate(traces, sft_steps, 4, 1e-3, seed)
    adapted.save_pretrained(str(out / "cold-start"))
    report("Cold start", cold := await measure(practice(probes=False), held_out), base)

    prompts, step = [*map(codec.prompt, signs.TRAINING.problems(PROBLEMS, f"rl {seed}"))], 0
    async for episodes in practice(probes=True).reinforce(prompts, Ogar(CONFIG), 2e-4, rl_steps, 4, seed):
        print(f"step {(step := step + 1)}: {step_rates(episodes)}", flush=True)
    adapted.save_pretrained(str(out / "taco"))
    report("TACO", await measure(practice(probes=False), held_out), cold)
    await tool.close()
    print(f"{(time.monotonic() - started) / 60:.0f} minutes, and {time.process_time() / 60:.0f} of CPU time")


def main(
    out: Annotated[Path, typer.Option(help="For the base model and both adapters.")] = Path("runs/pretrained-gain"),
    seed: Annotated[int, typer.Option(min=0)] = 0,
    sft_steps: Annotated[int, typer.Option(min=1)] = 90,
    rl_steps: Annotated[int, typer.Option(min=1)] = 40,
) -> None:
    transformers_logging.disable_progress_bar()
    asyncio.run(experiment(fresh_folder(out), seed, sft_steps, rl_steps))


if __name__ == "__main__":
    typer.run(main)
