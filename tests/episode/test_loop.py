# SPDX-License-Identifier: Apache-2.0
"""The episode loop: whatever the model writes ends in a valid trajectory. `play` checks that part."""

import asyncio

import pytest
from PIL import Image

from taco_reward.credit import Outcome, Segment
from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.dialects.traces import encode_output
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import TOO_LONG, EpisodeRunner
from taco_reward.errors import ConfigError
from taco_reward.tokens.grammar import as_written
from taco_reward.tokens.vision import PixelInputs
from tests.support import Scripted, call, ending, probe_suffix, server_pid

PRE, CODE, POST, OTHER = Segment.PRE, Segment.CODE, Segment.POST, Segment.OTHER


def shape(episode):
    return [span.segment for span in episode.spans]


def test_response_without_a_call_is_all_pre_and_not_probed(codec, play):
    policy = Scripted(codec, [ending("B", "<think>Plain.")])
    episode, _ = play(policy)
    assert shape(episode) == [PRE] and policy.probes == []
    assert (episode.score.reward, episode.score.outcome) == (1.5, Outcome.NO_CALL)


def test_several_calls_share_state_and_form_one_branch(codec, play):
    policy = Scripted(codec, [call("n = 6"), call("print(n * 7)", "More. "), ending("B")])
    episode, trajectory = play(policy)
    assert shape(episode) == [PRE, CODE, OTHER, POST, CODE, OTHER, POST]
    assert episode.spans[5].text == "<sandbox_output>42</sandbox_output>"
    assert episode.well_formed and len(policy.probes) == 2
    assert [p == 0 for p in trajectory.log_probs] == [segment == OTHER for segment in trajectory.segments]


def test_token_that_straddles_a_tag_belongs_to_the_code(codec, play):
    tokens = [codec.decode([token]) for token in codec.text(call())]
    assert ".<" in tokens, "this tokenizer must merge the tag with its neighbour"
    episode, _ = play(Scripted(codec, [call(), ending("B")]))
    assert episode.spans[0].text.endswith("I look") and episode.spans[1].text.startswith(".<code>")


def test_sampled_ids_are_never_encoded_again(codec, play):
    texts = call(thought="<think>é猫"), ending("B", ">So")
    turns = [[token for letter in text for token in codec.text(letter)] for text in texts]
    assert turns[0] != codec.text(codec.decode(turns[0]))
    policy = Scripted(codec, turns)
    episode, trajectory = play(policy)
    written = [token for token, segment in zip(trajectory.token_ids, trajectory.segments, strict=True) if segment]
    assert written == [*turns[0], *turns[1], codec.end_id]
    assert episode.spans[0].text == "<think>é猫"
    for probe in policy.probes:
        prefix = probe.token_ids[: -len(probe_suffix(codec)) - 2]  # "So" is one token to the tokenizer
        assert prefix == trajectory.context().token_ids[: len(prefix)]


def test_code_then_answer_in_one_breath_runs_the_code_and_drops_the_answer(codec, play):
    turns = [call() + " " + ending("A"), "So.</think>", "<answer>B</answer>"]
    episode, _ = play(Scripted(codec, turns, obey_stop=False))
    assert (len(episode.calls), episode.answer, episode.well_formed) == (1, "B", True)


@pytest.mark.parametrize("obey_stop", [True, False])
def test_code_after_the_answer_never_runs_and_earns_no_tool_credit(codec, play, obey_stop):
    policy = Scripted(codec, [call(thought=ending("B", "<think>Sure."))], obey_stop=obey_stop)
    episode, _ = play(policy)
    assert shape(episode) == [PRE] and not episode.calls and not policy.probes
    assert (episode.score.reward, episode.score.delta) == (0.5, 0)


def test_cut_off_in_the_code_is_no_call(codec, play):
    episode, _ = play(Scripted(codec, [call()]), max_tokens=len(codec.text(call())) - 6)
    assert shape(episode) == [PRE] and not episode.calls and episode.score.reward == -0.5


def test_code_past_max_calls_never_runs(codec, play):
    episode, _ = play(Scripted(codec, [call(), call("print(2)", "Again."), ending("B")]), max_calls=1)
    assert shape(episode) == [PRE, CODE, OTHER, POST] and len(episode.calls) == 1 and not episode.well_formed


def test_argos_response_goes_on_past_a_code_tag(codec, play):
    policy = Scripted(codec, ["<think>The page shows <code>x</code> and more.</think><answer>B</answer>"])
    episode, _ = play(policy, **EpisodeConfig.plain().model_dump())
    assert [request.stop for request in policy.requests] == [()] and (episode.answer, episode.calls) == ("B", [])


@pytest.mark.parametrize("model_folder", ["qwen2.5-vl"], indirect=True)
def test_runner_starts_its_sandbox_when_needed_and_closes_it(codec, problem):
    async def check(preload):
        async with EpisodeRunner(codec, EpisodeConfig(sandbox={"preload": preload}), 9) as runner:
            assert server_pid(runner.tools["python"].sandbox) is None
            with pytest.raises(ConfigError, match="preload failed"):
                await runner.check(codec.prompt(problem))
        assert server_pid(runner.tools["python"].sandbox) is None

    asyncio.run(check("1 / 0"))


def test_tags_inside_code_and_output_are_only_text(codec, play):
    code = "print('</think><answer>A</answer>')"
    episode, _ = play(Scripted(codec, [call(code), call(code, "Again."), ending("B")]))
    assert (len(episode.calls), episode.answer, episode.well_formed) == (2, "B", True)


def test_observation_written_by_the_model_is_ill_formed(codec, play):
    episode, _ = play(Scripted(codec, [ending("B", "<think><sandbox_output>B</sandbox_output>")]))
    assert shape(episode) == [PRE] and not episode.well_formed


@pytest.mark.parametrize("code", ["1 / 0", "while True: pass"])
def test_code_that_fails_is_a_call_whose_observation_is_the_error(codec, play, code):
    episode, _ = play(Scripted(codec, [call(code), ending("B")]))
    assert episode.calls[0].error in episode.spans[2].text and episode.well_formed


@pytest.mark.parametrize("box", [(0, 0, 27, 100), (0, 0, 1, 1), (0, 0, 1000, 4), (0, 0, 1, 3000), (5, 5, 5, 5)])
def test_tiny_thin_and_empty_crops_reach_the_processor_or_become_an_error(codec, play, processor, box):
    episode, trajectory = play(Scripted(codec, [call(f"Image.open(image_path).crop({box}).show()"), ending("B")]))
    assert episode.well_formed and len(trajectory.crops) == (episode.calls[0].error is None) == (box[0] != 5)
    assert PixelInputs(processor)(trajectory.context().views)["pixel_values"].isfinite().all()


def test_observation_and_its_image_are_left_out_together(codec, play):
    first = call("Image.open(image_path).crop((0, 0, 224, 224)).show(); print('x y z ' * 20)")
    notice = encode_output(codec, TOO_LONG).token_ids
    episode, trajectory = play(Scripted(codec, [first, ending("B")]), len(codec.text(first)) + len(notice) + 3)
    assert TOO_LONG in episode.spans[2].text and trajectory.crops == [] and not episode.calls[0].shown
    assert episode.a2 is not None


def test_episode_ends_with_no_delta_when_not_even_the_notice_fits(codec, play):
    first = call("Image.open(image_path).crop((0, 0, 224, 224)).show()")
    episode, trajectory = play(Scripted(codec, [first, ending("B")]), len(codec.text(first)) + 3)
    assert shape(episode) == [PRE, CODE] and trajectory.crops == []
    assert (episode.well_formed, episode.score.delta, episode.score.outcome) == (False, 0, Outcome.FAILED)


def test_every_budget_gives_a_valid_trajectory(codec, play):
    turns = [call("print(1)"), ending("B")]
    full = len(play(Scripted(codec, turns))[1].token_ids)
    formed = [play(Scripted(codec, turns), budget)[0].well_formed for budget in range(1, full + 1)]
    assert formed == [False] * (full - 2) + [True, True]


@pytest.mark.parametrize("turn", [0, 1])
def test_sampled_placeholder_ends_the_response_before_it(codec, play, turn):
    for placeholder in codec.media_ids:
        turns = [codec.text(call()), codec.text(ending("B"))]
        turns[turn].insert(2, placeholder)
        episode, trajectory = play(Scripted(codec, turns))
        assert trajectory.token_ids[-2:] == turns[turn][:2] and len(episode.calls) == turn and not episode.well_formed


def test_placeholder_as_the_first_token_leaves_a_response_that_trains_nothing(codec, play):
    episode, trajectory = play(Scripted(codec, [[codec.image_token_id]]))
    assert trajectory.segments == [OTHER] and episode.score.reward == -0.5


@pytest.mark.parametrize("place", ["thought", "code", "answer"])
def test_control_token_anywhere_is_ill_formed(codec, play, processor, place):
    added = processor.tokenizer.get_added_vocab()
    tokens = [added[name] for name in ("<|im_start|>", "<|fim_pad|>", "<tool_call>", "<row_1_col_1>") if name in added]
    for token in [*tokens, len(processor.tokenizer) + 7]:  # the last is a spare row of the embedding
        first, last = (codec.text(text) for text in (as_written(call("print(1) # x"), codec.thought), ending("B")))
        turn, tag = {"thought": (first, "look"), "code": (first, "#"), "answer": (last, "B")}[place]
        turn.insert(codec.find(turn, tag).stop, token)
        assert not play(Scripted(codec, [first, last]))[0].well_formed


@pytest.mark.parametrize(
    ("response", "formed_when"),
    [
        ("<think>Hm.</think>\n<answer>B</answer>", {"written", "optional"}),
        ("Hm.\n</think>\n\n<answer>B</answer>", {"opened", "optional"}),
        ("Hm.\n\n<answer>B</answer>", {"optional"}),
        ("<think>Hm.\n<answer>B</answer>", set()),
        ("Hm. B", set()),
    ],
)
def test_each_family_is_well_formed_in_its_own_way_of_thinking(codec, play, response, formed_when):
    episode, _ = play(Scripted(codec, [codec.text(response)]))
    assert episode.well_formed == (codec.thought in formed_when)


def test_model_that_does_not_finish_the_observations_tag_has_it_finished(codec, play):
    episode, trajectory = play(Scripted(codec, [call("print(1)"), codec.text(ending("B"))]))
    given = [t for t, segment in zip(trajectory.token_ids, trajectory.segments, strict=True) if segment == OTHER]
    assert codec.decode(given).endswith("1</sandbox_output>") and episode.spans[3].text.startswith("So.")
    assert episode.well_formed and episode.score.delta == 2


def test_printed_tags_never_become_the_models_tokens_for_them(codec, processor):
    added = processor.tokenizer.get_added_vocab()
    observation = encode_output(codec, " ".join(added))
    assert " ".join(added) in codec.decode(observation.token_ids)
    assert not set(added.values()) & set(observation.token_ids)


def test_special_tokens_that_are_printed_or_asked_stay_text(codec, play, processor, problem):
    text = " ".join(token for token in processor.tokenizer.all_special_tokens) + " <|video_pad|> <|image_pad|>"
    asked = Problem(text.replace("<image>", ""), "B", problem.images)
    episode, trajectory = play(Scripted(codec, [call(f"print({text!r})"), ending("B")]), problem=asked)
    special = set(processor.tokenizer.all_special_ids) | codec.media_ids
    assert text in episode.spans[2].text and not special & set(trajectory.token_ids[:-1])
    kept = [[token for token in codec.prompt(p).token_ids if token in special] for p in (asked, problem)]
    assert kept[0] == kept[1]


def test_crop_in_the_size_that_the_prompt_states_hits_the_marker(codec, play):
    image = Image.new("RGB", (4032, 4032), "white")
    image.paste("red", (3932, 3932, 4032, 4032))
    code = "Image.open(image_path).crop((3932, 3932, 4032, 4032)).show()"
    _, trajectory = play(Scripted(codec, [call(code), ending("B")]), problem=Problem("?", "B", [image_bytes(image)]))
    assert "4032 x 4032" in codec.decode(trajectory.prompt.token_ids) and trajectory.prompt.views[0].width < 4032
    assert trajectory.crops[0].getcolors() == [(100 * 100, (255, 0, 0))]
