# SPDX-License-Identifier: Apache-2.0
"""What a cold start and then TACO teach SmolVLM-256M, measured on photos that neither has seen.

It trains a LoRA adapter on the language model, without Ray, at views of 256 pixels. Both adapters go in --out.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers.utils import logging as transformers_logging

from benchmarks.harness import Figures, Measures, print_gains, run
from examples.train_smolvlm import save_base
from taco_reward.decoding.views import remember_views
from taco_reward.demo.comparison import step_rates
from taco_reward.demo.learner import Learner
from taco_reward.demo.practice import Practice, RememberingPython
from taco_reward.demo.stages import fresh_folder
from taco_reward.demo.tasks import signs
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.evidence import Ogar
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import GREEDY, Request, Sampling
from taco_reward.episode.record import Episode
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.config import TacoConfig
from taco_reward.rewards.scoring import TacoScorer
from taco_reward.sandbox import SandboxConfig
from taco_reward.tokens.codec import Codec, Prompt

CONFIG = TacoConfig(max_calls=1, probe_max_tokens=4, sandbox=SandboxConfig(preload=signs.HELPER))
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

    def right(episodes: list[Episode]) -> list[float]:
        return [bool(e.score and e.score.final == 1) for e in episodes]

    calls = {f"calls on {kind}": [len(e.calls) for e in sampled if e.category == kind] for kind in ("easy", "hard")}
    return {"greedy": right(greedy), "sampled": right(sampled), **calls}


async def experiment(
    out: Path = Path("runs/pretrained-gain"), seed: int = 0, sft_steps: int = 90, rl_steps: int = 40
) -> Figures:
    transformers_logging.disable_progress_bar()
    out = fresh_folder(out)
    save_base(out / "base")
    policy = LocalPolicy(str(out / "base"), seed=seed, max_batch=64, prefix_cache=True)
    remember_views(policy.decoder.model)  # the vision tower stays frozen
    codec, scorer, tool = Codec(policy.processor, "$question", CONFIG), TacoScorer(CONFIG), RememberingPython(CONFIG)
    held_out = [*map(codec.prompt, signs.HELD_OUT.problems(HELD_OUT, f"held-out {seed}"))]
    base = await untrained(policy, codec, held_out)
    print_gains("As published", base)

    def practice(probes: bool) -> Practice:
        runner = EpisodeRunner(codec, CONFIG.model_copy(update={"probes": probes}), max_tokens=72)
        runner.tools["python"] = tool
        return Practice(learner, runner, scorer)

    torch.manual_seed(seed)
    adapter = LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*_proj")
    adapted, learner = get_peft_model(policy.decoder.model, adapter), Learner(policy)
    traces = [encode_trace(codec, trace) for trace in signs.TRAINING.traces(TRACES, f"sft {seed}")]
    learner.imitate(traces, sft_steps, 4, 1e-3, seed)
    adapted.save_pretrained(str(out / "cold-start"))
    cold = await measure(practice(probes=False), held_out)
    print_gains("Cold start", cold, base)

    prompts = [*map(codec.prompt, signs.TRAINING.problems(PROBLEMS, f"rl {seed}"))]
    async for episodes in practice(probes=True).reinforce(prompts, Ogar(CONFIG), 2e-4, rl_steps, 4, seed):
        print(step_rates(episodes), flush=True)
    adapted.save_pretrained(str(out / "taco"))
    trained = await measure(practice(probes=False), held_out)
    await tool.close()
    return print_gains("TACO", trained, cold)


if __name__ == "__main__":
    run(experiment)
