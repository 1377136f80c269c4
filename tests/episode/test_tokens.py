# SPDX-License-Identifier: Apache-2.0
"""Our token ids against transformers' own, for prompts, traces and decoding."""

import asyncio
from dataclasses import replace

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from taco_reward.backend.sft.dataset import TraceDataset
from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.dialects.traces import encode_output, encode_trace
from taco_reward.episode.policy import GREEDY, Request, Sampling
from taco_reward.errors import DataError
from taco_reward.policies.local import LocalPolicy
from taco_reward.tokens.grammar import as_ended, as_written
from taco_reward.tokens.prompt import render
from tests.support import Scripted, call, ending, picture


def stock_inputs(processor, content, images, response=""):
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    return processor(text=[text + response], images=images or None, add_special_tokens=False, return_tensors="pt")


def test_prompt_ids_equal_the_processors(codec, processor):
    prompt = codec.prompt(Problem("Is <image> like <image>?", "B", [picture(), picture((90, 60))], ["no", "yes"]))
    sizes = "/mnt/data/input_1.png: 56 x 56 pixels\n/mnt/data/input_2.png: 90 x 60 pixels"
    texts = [{"type": "text", "text": text} for text in ("Is ", " like ", f"?\nA. no\nB. yes\n{sizes}")]
    content = [texts[0], {"type": "image"}, texts[1], {"type": "image"}, texts[2]]
    assert prompt.token_ids == stock_inputs(processor, content, prompt.views)["input_ids"][0].tolist()


@pytest.mark.parametrize("size", [(1, 1), (41, 43), (3000, 7), (333, 1777), (3840, 2160)])
def test_an_image_of_any_shape_gets_the_processors_tokens(codec, processor, size):
    prompt = codec.prompt(Problem("Which?", "B", [Image.new("RGB", size)]))
    stock = stock_inputs(processor, [{"type": "image"}], prompt.views)["input_ids"][0].tolist()
    assert prompt.token_ids.count(codec.image_token_id) == stock.count(codec.image_token_id)


def test_options_that_the_question_lists_are_not_added_again(codec):
    prompt = codec.prompt(Problem("Which? (A) no (B) yes", "B", [], ["no", "yes"]))
    assert codec.decode(prompt.token_ids).count("yes") == 1


def test_trace_gets_the_ids_and_mask_that_the_loop_gives(codec, play, processor, problem):
    turns = [
        call("print('hi'); Image.open(image_path).crop((0, 0, 20, 90)).show()"),
        call("print(2)", "Hm."),
        ending("B"),
    ]
    _, played = play(Scripted(codec, [*turns[:2], as_ended(turns[2], codec.thought)]))
    response = f"{turns[0]}\n<sandbox_output>hi\n<image></sandbox_output>{turns[1]}<sandbox_output>2</sandbox_output>"
    trace = replace(problem, response=response + turns[2], response_images=[picture((20, 90))])
    written = encode_trace(codec, trace)
    assert (written.token_ids, written.segments) == (played.token_ids, played.segments)
    assert [image_bytes(crop) for crop in written.crops] == [image_bytes(crop) for crop in played.crops]

    item = TraceDataset([trace], [0], lambda problem: encode_trace(codec, problem))[0]
    # A token that a turn shares with an observation's tag is learnt too.
    learnt = as_written(turns[0], codec.thought), turns[1], as_ended(turns[2], codec.thought)
    assert codec.decode(item["input_ids"][item["loss_mask"].bool()].tolist()[:-1]) == "<>".join(learnt)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (None, "no `response`"),
        ("B", "ill-formed"),
        (call() + ending("B"), "ill-formed"),
        (ending("B", "<think><sandbox_output>1</sandbox_output>"), "ill-formed"),
        (call() + "<sandbox_output><image></sandbox_output>" + ending("B"), "response_images"),
    ],
)
def test_trace_that_the_loop_could_not_produce_is_refused(codec, problem, response, message):
    with pytest.raises(DataError, match=message):
        encode_trace(codec, replace(problem, response=response))


def test_engine_that_collapses_and_expands_placeholders_gets_the_trainers_length(qwen):
    """verl's vLLM server collapses each run to one token, and vLLM expands it again from the image."""
    from transformers import AutoProcessor
    from verl.workers.rollout.utils import qwen2_5_vl_dedup_image_tokens

    from taco_reward.episode.config import EpisodeConfig
    from taco_reward.tokens.codec import Codec

    processor = AutoProcessor.from_pretrained(qwen)
    codec = Codec(processor, "$question", EpisodeConfig())
    prompt = codec.prompt(Problem("?", "B", [picture((300, 200))]))
    observation = encode_output(codec, "", [Image.new("RGB", (1000, 4)), Image.new("RGB", (90, 90))])
    token_ids = prompt.token_ids + observation.token_ids
    text = codec.decode(qwen2_5_vl_dedup_image_tokens(token_ids, processor))
    assert processor(text=[text], images=prompt.views + observation.views)["input_ids"][0] == token_ids


def test_batched_sampling_has_the_probabilities_of_a_plain_forward_pass(codec, processor, model_folder):
    noise = [Image.effect_noise(size, 60).convert("RGB") for size in ((56, 56), (112, 84), (84, 56))]
    contexts = []
    for images in (noise[:1], noise[1:], [], noise[:1]):
        content = [*[{"type": "image"}] * len(images), {"type": "text", "text": "Which letter?"}]
        contexts.append((images, stock_inputs(processor, content, images, "<think>")))
    samplings = [Sampling(), Sampling(temperature=0.5), GREEDY, Sampling(top_k=1)]
    policy = LocalPolicy(str(model_folder))

    async def sample():
        return await asyncio.gather(*(
            policy.generate(Request(inputs["input_ids"][0].tolist(), images, 3 + 2 * n, (), samplings[n]))
            for n, (images, inputs) in enumerate(contexts)
        ))  # fmt: skip

    model = AutoModelForImageTextToText.from_pretrained(model_folder, dtype=torch.float32)
    for (_, inputs), sampling, completion in zip(contexts, samplings, asyncio.run(sample()), strict=True):
        new = torch.tensor([completion.token_ids])
        for name, tail in {"input_ids": new, "attention_mask": new * 0 + 1, "mm_token_type_ids": new * 0}.items():
            if name in inputs:
                inputs[name] = torch.cat([inputs[name], tail], dim=1)
        model.model.rope_deltas = None
        logits = model(**inputs).logits[0, -new.shape[1] - 1 : -1] / (sampling.temperature or 1)
        if sampling.top_k == 1:
            assert completion.token_ids == logits.argmax(-1).tolist() and set(completion.log_probs) == {0}
        else:
            expected = logits.log_softmax(-1).gather(1, new.T)[:, 0]
            assert completion.log_probs == pytest.approx(expected.tolist(), abs=1e-4)


def test_images_without_marks_stand_where_a_prepared_file_puts_them():
    plain, marked = Problem("Which?", "B"), Problem("<image><image>Which?", "B")
    assert (
        render("Look. $question", plain, 2, "") == render("Look. $question", marked, 2, "") == ["Look. ", "", "Which?"]
    )
