# SPDX-License-Identifier: Apache-2.0
"""verl's `main_ppo` trains both recipes on photos, with their scripts' settings, through vLLM's real engine.

TACO trains the whole of a Qwen2.5-VL under FSDP1, on two servers. Argos trains a LoRA adapter on a Qwen3-VL, also on a
video. Both have Qwen's vocabulary and chat template. A third run makes Hermes calls in a project that is not ours.
"""

import os
import re
import subprocess
from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from os.path import commonprefix
from statistics import fmean, stdev

import numpy as np
import pytest
from transformers import AutoProcessor

from taco_reward.credit import Segment
from taco_reward.data.files import write_parquet
from taco_reward.demo import smoke_checks
from taco_reward.demo.stages import overrides
from taco_reward.dialects.tool_traces import encode_for
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.tokens.checkpoint import Saved, saving
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from tests import other_project
from tests.families import build_model, teach
from tests.trainer.launch import MAIN_PPO, Run, script, stock
from tests_vllm import cpu, lessons, reference, spy
from tests_vllm.cpu.recipes import OVERRIDES, ROLLOUT

STEPS, ROLLOUTS, TEMPLATE = 2, 12, "$question"
NATS = 1e-4  # by which float32's rounding may move a log-probability
both_recipes = pytest.mark.parametrize("recipe", ["taco", "argos"])
every_run = pytest.mark.parametrize("recipe", ["taco", "argos", "hermes"])


class Training(Run):
    """Teaches a model some trajectories, and then runs a recipe's script on their questions."""

    def __init__(self, folder, recipe, name, codec, trajectories, variables, settings):
        self.start, self.codec, self.recipe = folder / "start", codec, recipe
        # As a cold start saves it: the run must follow these settings, and lift the processor's limit in the engine.
        with saving(self.start, Saved(recipe=recipe, **lessons.VIEWS[recipe]), TEMPLATE):
            teach(self.start, trajectories)
        traces = (trajectory.prompt.problem for trajectory in trajectories)
        problems = {trace.question: replace(trace, response=None, response_images=[]) for trace in traces}
        write_parquet(list(problems.values()), folder / "problems.parquet")
        variables |= {
            "MODEL_PATH": self.start,
            "TRAIN_FILE": folder / "problems.parquet",
            "TRAIN_BATCH_SIZE": len(problems),
            "ROLLOUT_N": ROLLOUTS,
            "MAX_PROMPT_LENGTH": 128,
            "MAX_RESPONSE_LENGTH": 112,
            "MAX_TOKEN_LEN_PER_GPU": 512,
            "TOTAL_EPOCHS": STEPS,
            "SAVE_FREQ": 1,
        }
        settings |= {
            "actor_rollout_ref.model.external_lib": [spy.__name__, "tests.trainer.spy"],
            "actor_rollout_ref.actor.checkpoint.save_contents": ["model", "hf_model"],
            f"{ROLLOUT}.temperature": 0.7,
            f"{ROLLOUT}.max_num_batched_tokens": 32,  # so that every prompt is read in several chunks
            f"{ROLLOUT}.max_num_seqs": 32,
        }
        variables |= {"OUTPUT_DIR": folder / "run", "PYTHON": "echo"}
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        _, _, *scripted = subprocess.check_output([script(recipe, name)], env=environment, text=True).split()
        arguments = [*stock(recipe), *scripted, *OVERRIDES, *overrides(settings)]
        super().__init__(folder / "run", MAIN_PPO, arguments, STEPS, environment=cpu.environment())
        self.finish()
        self.exchanges, self.episodes = spy.read(self.folder / "spy"), list(EpisodeLog(self.folder).read())

    def playing(self, trace):
        """The episodes that wrote `trace` to the letter. A sampler may stray, and those that did prove nothing."""
        spans = encode_trace(self.codec, trace).spans(self.codec)
        response = "".join(span.text for span in spans if span.segment != Segment.OTHER)
        return [each for each in self.episodes if trace.question in each.question and each.response() == response]

    def largest_gap(self, model, updates):
        """In nats, between transformers on `model` and the engine after that many updates."""
        gaps, expected = [], {}
        for each in self.exchanges:
            if each.updates == updates:
                bias, temperature = each.params.get("logit_bias"), each.params["temperature"] or 1
                key = repr((each.prompt, [hash(i.tobytes()) for i in each.images], each.written, temperature, bias))
                if key not in expected:
                    arguments = each.prompt, each.images, each.written, temperature, bias
                    expected[key] = reference.log_probs(model, *arguments).tolist()
                gaps += [abs(ours - theirs) for ours, theirs in zip(each.log_probs, expected[key], strict=True)]
        return max(gaps)


@pytest.fixture(scope="module")
def taco(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taco")
    build_model(folder / "start", "qwen2.5-vl")
    views = EpisodeConfig(**lessons.VIEWS["taco"])
    codec = Codec(AutoProcessor.from_pretrained(folder / "start"), TEMPLATE, views)
    taught = [encode_trace(codec, trace) for trace, _ in lessons.tool_use_traces()]
    # To the first question, the model mostly goes on from "<answer" with " is". Its a1 must be held to the tag.
    (joined,), (astray,), plain, calling = codec.text(">A"), codec.text(" is"), *taught[:2]
    straying = replace(plain, token_ids=[astray if token == joined else token for token in plain.token_ids])
    taught += [straying, calling] * 3
    variables = {"NGPUS_PER_NODE": 2, "ACTOR_LR": 3e-5}
    return Training(
        folder, "taco", "qwen2_5_vl_7b", codec, taught, variables, {"actor_rollout_ref.actor.strategy": "fsdp"}
    )


@pytest.fixture(scope="module")
def argos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("argos")
    build_model(folder / "start", "qwen3-vl")
    views = GroundedViews(**lessons.VIEWS["argos"])
    codec = GroundedCodec(AutoProcessor.from_pretrained(folder / "start"), TEMPLATE, views, "permille")
    taught = [encode_trace(codec, trace) for trace, _ in lessons.pointing_traces(folder)]
    variables = {
        "LORA_RANK": 8,
        "LORA_ALPHA": 8,
        "ACTOR_LR": 3e-4,
        "VERIFIER_WORKERS": 1,
        "REASONING_WEIGHT": 0,
        "NGPUS_PER_NODE": 1,
    }
    settings = {"argos.teachers.loader": "tests_vllm.lessons.known_boxes", "argos.bearing": "none"}
    return Training(folder, "argos", "qwen2_5_vl_3b_lora", codec, taught, variables, settings)


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hermes")
    processor = AutoProcessor.from_pretrained(build_model(folder / "start", "qwen2.5-vl"))
    processor.chat_template, tools = other_project.TEMPLATE, other_project.declare_tool(folder)
    config = EpisodeConfig(tools={"verl": {"tool_config_path": str(tools)}})
    runner = EpisodeRunner(Codec(processor, TEMPLATE, config), config, 0)
    taught = [encode_for(runner, trace) for trace, _ in lessons.hermes_traces()]
    settings = {
        "data.custom_cls.path": other_project.__file__,
        "data.custom_cls.name": "Photos",
        "data.filter_overlong_prompts": False,
        "custom_reward_function.path": other_project.__file__,
        "actor_rollout_ref.model.custom_chat_template": other_project.TEMPLATE,
        f"{ROLLOUT}.multi_turn.tool_config_path": tools,
    }
    return Training(folder, "taco", "qwen2_5_vl_7b", runner.codec, taught, {"NGPUS_PER_NODE": 1}, settings)


@pytest.fixture
def training(request, recipe):
    return request.getfixturevalue(recipe)


@every_run
def test_no_rollout_is_lost(training):
    assert list(training.metrics) == [1, 2]
    assert len(training.episodes) == STEPS * ROLLOUTS * len({episode.question for episode in training.episodes})
    assert all(step[f"{training.recipe}/rows_lost"] == 0 for step in training.metrics.values())
    assert training.metrics[1]["actor/grad_norm"] > 0


@both_recipes
def test_the_fast_path_is_the_default(training):
    assert "Shared prefix: it is on" in training.log and "since" not in "".join(
        re.findall("Shared prefix.*", training.log)
    )
    passes = [row for rows in training.forward_passes for row in rows]
    assert all(row["training"] for row in passes) and max(row["group_size"] for row in passes) > 1
    assert all(
        0 < step["actor/computed_token_share"] <= 1 < 1 + step["actor/entropy"] for step in training.metrics.values()
    )


def up_to_the_last(advantages):
    return np.trim_zeros(np.round(advantages, 3), "b").tolist()


@every_run
def test_the_loss_is_given_each_advantage_that_the_rewards_call_for(training):
    trained, expected = defaultdict(list), defaultdict(list)
    for row in training.trained_rows():
        if any(row["advantages"]):  # the others only keep a worker in step
            trained[row["uid"].split("_")[0]].append(up_to_the_last(row["advantages"]))
    for episode in training.episodes:
        credits = [span.credit for span in episode.spans for _ in range(span.tokens)]
        advantages = up_to_the_last([credit.accuracy + (credit.process or 0) if credit else 0 for credit in credits])
        if advantages:
            expected[episode.group].append(advantages)
        if not episode.calls:  # which leaves GRPO's
            rewards = [other.reward for other in training.episodes if other.group == episode.group]
            standardised = (episode.reward - fmean(rewards)) / (stdev(rewards) + 1e-6)
            assert credits[0].accuracy == pytest.approx(standardised, abs=1e-3)
    assert trained.keys() == expected.keys() and trained
    for group, rows in trained.items():
        for found, wanted in zip(sorted(rows), sorted(expected[group]), strict=True):
            assert found == pytest.approx(wanted, abs=2e-3)


@every_run
def test_sampler_and_trainer_agree_to_float32s_rounding(training):
    check = smoke_checks.check_agreement(list(training.metrics.values()), smoke_checks.FLOAT32_LIMITS)
    assert check.passed, check.found


@both_recipes
def test_the_engine_computes_what_transformers_does(training):
    assert training.largest_gap(training.start, updates=0) < NATS


@both_recipes
def test_the_weights_change_and_the_engine_follows(training):
    assert training.largest_gap(training.folder / "global_step_1/actor/huggingface", updates=1) < NATS
    assert training.largest_gap(training.start, updates=1) > 10 * NATS


@pytest.mark.parametrize(("trace", "answers"), [lesson for lesson in lessons.tool_use_traces() if lesson[1]])
def test_the_probes_read_the_answers_that_the_model_was_taught(taco, trace, answers):
    episodes = taco.playing(trace)
    assert episodes
    for episode in episodes:
        assert (episode.a1.text, episode.a2.text) == answers
        assert [episode.score.a1, episode.score.a2] == [1 if answer == trace.truth else -1 for answer in answers]
        assert episode.well_formed and episode.answer == answers[1] and episode.calls[0].images == 1


def test_rows_that_name_verls_loop_get_probes_and_the_reward_shows_what_it_pays_for_a_call(hermes):
    assert [step["taco/rows_of_other_loops"] for step in hermes.metrics.values()] == [0, 0]
    assert all(span.credit for episode in hermes.episodes for span in episode.spans if span.segment)
    assert all(episode.a1 and episode.a2 for episode in hermes.episodes if episode.calls)
    for trace, answers in lessons.hermes_traces():
        if answers:
            called = [
                e for e in hermes.episodes if trace.question in e.question and e.calls and e.answer == trace.truth
            ]
            found = {(e.a1.text, e.a2.text, e.calls[0].images, e.score.delta, e.reward) for e in called}
            assert (*answers, 1, 2, 2.5) in found
    assert 1 in [step.get("taco/call_premium") for step in hermes.metrics.values()]


def test_the_engine_holds_a_straying_probe_to_its_tag(taco):
    held = [each for each in taco.exchanges if each.params.get("logit_bias")]
    assert all(each.written[0] in each.params["logit_bias"] for each in held)
    assert taco.codec.text(">A") in [each.written for each in held]


def test_a_group_and_its_probes_reach_one_server_which_reads_their_image_once(taco):
    probed = set()
    assert len({each.route for each in taco.exchanges}) == len({episode.group for episode in taco.episodes})
    for _, group in groupby(sorted(taco.exchanges, key=lambda each: each.route), lambda each: each.route):
        exchanges = list(group)
        assert len({each.server for each in exchanges}) == 1
        image_end = max(n for n, token in enumerate(exchanges[0].prompt) if token == taco.codec.image_token_id)
        assert sum(each.cached < image_end // smoke_checks.BLOCK * smoke_checks.BLOCK for each in exchanges) == 1
        for probe in (each for each in exchanges if each.params["temperature"] == 0):
            # An engine has not read the last token that it wrote, and reads the last of a prompt anew.
            held = [each.prompt + each.written[:-1] for each in exchanges if each.answered <= probe.sent]
            shared = max(len(commonprefix([probe.prompt[:-1], tokens])) for tokens in held)
            assert probe.cached >= shared // smoke_checks.BLOCK * smoke_checks.BLOCK > 0
            probed.add(probe.server)
    assert len(probed) == 2


def test_the_smoke_commands_checks_of_the_probes_pass(taco):
    for check in (
        smoke_checks.check_probes(taco.episodes),
        smoke_checks.check_cache(taco.episodes, taco.codec.probe_room),
    ):
        assert check.passed, check.found


def test_a_point_on_its_object_earns_more_than_one_beside_it(argos):
    rewards = {"hit": set(), "miss": set()}
    for trace, finding in lessons.pointing_traces(argos.folder.parent):
        for verdict in (episode.verdict for episode in argos.playing(trace)):
            assert verdict.accuracy == 1 and [claim.finding for claim in verdict.claims] == [finding]
            rewards[finding].add(verdict.reward)
    assert min(rewards["hit"]) > max(rewards["miss"])
    for step, metrics in argos.metrics.items():
        earned = fmean(episode.verdict.reward for episode in argos.episodes if episode.step == step)
        assert metrics["critic/score/mean"] == pytest.approx(earned, abs=1e-5)
