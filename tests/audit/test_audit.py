# SPDX-License-Identifier: Apache-2.0
"""`taco-reward audit`, on models whose behaviour is known, through the real loop and sandbox."""

import json
import random
import re
from pathlib import Path

import pytest
from PIL import Image, ImageColor
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.dialects.traces import encode_turn
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.policy import Completion
from taco_reward.errors import Fault
from taco_reward.policies.loading import Checkpoint
from taco_reward.utils.intervals import clustered_mean
from tests.support import call, ending

COLOURS, ITEMS = ("red", "lime", "blue", "yellow"), 12
CROP = "from PIL import Image\nImage.open(image_path).crop((0, 0, 28, 28)).show()"


def colour_at(image, place):
    return next((name for name in COLOURS if ImageColor.getrgb(name) == image.getpixel(place)), "grey")


class Model:
    """The answer is the colour of a picture's corner. It can see that unaided only in an easy item."""

    code, reads = CROP, True

    def __init__(self, codec):
        self.codec, self.requests = codec, 0

    def answer(self, question, output, images):
        if "easy" in question:
            return colour_at(images[0], (2, 2))
        return (
            colour_at(images[-1], (images[-1].width // 2, images[-1].height // 2))
            if self.reads and images[1:]
            else "red"
        )

    async def generate(self, request):
        self.requests += 1
        question, _, response = self.codec.decode(request.token_ids).partition("<|im_start|>assistant\n")
        if self.code and not response:
            return Completion(encode_turn(self.codec, call(self.code)))
        answer = self.answer(question, response.partition("<sandbox_output>")[2].partition("<")[0], request.images)
        if response.endswith(("<answer", "<answer>")):
            text = ">" * response.endswith("r") + f"{answer}</answer>"
        elif response.rstrip().endswith("</think>"):
            text = "\n" * response.endswith(">") + f"<answer>{answer}</answer>"
        else:
            text = ">" * response.endswith("_output") + ending(answer, "So." if response else "<think>So.")
        return Completion([*self.codec.text(text), self.codec.end_id][: request.max_tokens])


class Ignores(Model):
    reads = False


class NeverCalls(Model):
    code = None


class Raises(Model):
    code = "zoom()"


class Computes(Model):
    code = "from PIL import Image\nprint(Image.open(image_path).getpixel((2, 2)))"

    def answer(self, question, output, images):
        return next((name for name in COLOURS if str(ImageColor.getrgb(name)) == output.strip()), "red")


class Hermes(Model):
    async def generate(self, request):
        question, _, response = self.codec.decode(request.token_ids).partition("<|im_start|>assistant\n")
        answer = self.answer(question, "", request.images)
        if not response:
            text = '<tool_call>\n{"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [0, 0, 28, 28]}}\n</tool_call>'
            return Completion([*self.codec.text(text), self.codec.end_id])
        opening = "<answer>".removeprefix(re.search(r"(<answer>?)?$", response)[0])
        return Completion([*self.codec.text(f"{opening}{answer}</answer>"), self.codec.end_id][: request.max_tokens])


@pytest.fixture
def audit(qwen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in COLOURS:
        image = Image.new("RGB", (224, 224), "grey")
        image.paste(colour, (0, 0, 28, 28))
        image.save(f"{colour}.png")

    def audit(model, *arguments, kinds=("hard",), code=0, **fields):
        rows = [
            {"question": f"Which colour? It is {kind}.", "category": kind, "answer": colour, "image": f"{colour}.png"}
            for kind in kinds
            for colour in COLOURS * (ITEMS // len(COLOURS))
        ]
        Path("vstar.jsonl").write_text("".join(json.dumps(row | fields) + "\n" for row in rows))  # a preset's name
        audit.loaded = []

        async def load(_, codec):
            audit.loaded.append(model(codec))
            return audit.loaded[-1]

        if model:
            monkeypatch.setattr(Checkpoint, "policy", load)
        settings = ["n=2", "max_calls=1", "max_tokens=400", "max_retries=0", "probe_max_tokens=12", *arguments]
        command = ["audit", str(qwen), "vstar.jsonl", "--out", "out", *settings]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == code, result.output
        audit.output = result.output
        return json.loads(Path("out/audit.json").read_text()) if code == 0 else None

    return audit


def says(found, words):
    return any(words in sentence for sentence in found["advice"])


def test_model_that_reads_its_crops_gains_only_where_it_needs_them(audit):
    found = audit(Model, "batch_size=10", kinds=("easy", "hard"))
    easy, hard = found["sources"]["vstar"]["categories"].values()
    assert [part["tool_gain"] for part in (found, easy, hard)] == [0.375, 0, 0.75]
    assert [found[name] for name in ("useful", "misleading", "redundant", "failed")] == [0.375, 0, 0.625, 0]
    assert (easy["evidence_gain"], hard["evidence_gain"], found["error_rate"], found["signal_rate"]) == (0, 1, 0, 0)
    assert 0 < found["intervals"]["tool_gain"][0] < 0.375 < found["intervals"]["tool_gain"][1] < 0.7
    assert says(found, "Tools help") and says(found, "reads") and says(found, "mostly needless")
    assert not says(found, "ignored") and says(easy, "too easy") and len(audit.loaded) == 1

    episodes = list(EpisodeLog("out/with-tools").read("val"))
    tokens = sum(episode.audit.prompt_tokens + len(episode.segments()) for episode in episodes)
    assert found["step_tokens"] == pytest.approx(10 * tokens / found["items"])
    assert "+38 (" in audit.output and "+38 (" in Path("out/audit.html").read_text()


def test_model_that_calls_and_ignores_the_result_is_told_apart(audit):
    found = audit(Ignores)
    assert (found["call_rate"], found["tool_gain"], found["evidence_gain"], found["failed"]) == (1, 0, 0, 0.75)
    assert says(found, "ignored") and not says(found, "reads")


def test_merely_having_called_is_a_tool_gain_and_no_evidence(audit):
    class Placebo(Model):
        def answer(self, question, output, images):
            return colour_at(images[0], (2, 2)) if images[1:] else "red"

    found = audit(Placebo)
    assert (found["tool_gain"], found["useful"], found["evidence_gain"]) == (0.75, 0.75, 0) and says(found, "ignored")


def test_model_that_never_calls_has_no_figures_for_calls(audit):
    found = audit(NeverCalls)
    assert (found["tool_gain"], found["evidence_gain"], found["useful"]) == (0, None, None)
    assert says(found, "cold start is needed")


def test_calls_that_raise_are_counted(audit):
    found = audit(Raises)
    assert (found["error_rate"], found["evidence_gain"], found["useful"]) == (1, 0, 0) and says(found, "calls fail")


def test_printed_evidence_has_a_control_too(audit):
    assert audit(Computes)["evidence_gain"] == 0.75


def test_native_function_calls_are_audited_alike(audit):
    found = audit(Hermes, "tools.image_zoom_in_tool=true")
    assert (found["tool_gain"], found["evidence_gain"], found["error_rate"]) == (0.75, 1, 0)


def test_reward_that_pays_for_calling_is_no_gain_from_the_tool(audit):
    Path("mine.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth, extra_info):\n"
        "    return 0.8 * (f'<answer>{ground_truth}<' in solution_str) + 1.2 * ('<code>' in solution_str)"
    )
    found = audit(Ignores, "reward.custom_reward_function.path=mine.py")
    assert (found["tool_gain"], found["score_with_tools"]) == pytest.approx((0, 0.2))


def test_it_resumes_and_a_failure_is_no_score(audit):
    class Fails(NeverCalls):
        async def generate(self, request):
            if self.requests >= 2 * ITEMS + 6:
                raise Fault("the engine is down")
            return await super().generate(request)

    audit(Fails, "max_concurrent=1", code=1)
    assert "Do not rely" in audit.output and not Path("out/audit.json").exists()
    found = audit(NeverCalls, "batch_size=4")
    assert found["items"] == ITEMS and 0 < audit.loaded[0].requests < 6 * ITEMS
    assert audit(NeverCalls, "batch_size=4") == found and not audit.loaded


def test_names_stay_text(audit):
    audit(NeverCalls, category="<img src=x>\x1b[2J")
    assert "\x1b" not in audit.output and "&lt;img src=x&gt;" in Path("out/audit.html").read_text()


def test_real_model_is_audited_in_process_and_its_folders_open_in_the_report(audit):
    found = audit(None, "max_tokens=6", "evaluate.limit=3")
    assert (found["items"], found["ill_formed_rate"]) == (3, 1) and "a sample of 3 of its 12" in found["notes"][0]
    result = CliRunner().invoke(app, ["report", "out/without-tools", "out/with-tools", "--out", "report.html"])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("is_share", [True, False])
def test_intervals_cover_the_mean_although_an_items_samples_agree(is_share):
    rng, covered = random.Random(0), 0
    for _ in range(300):
        chances = [rng.choice([0.05, 0.05, 0.8]) for _ in range(40)]
        mean = clustered_mean([[rng.random() < p for _ in range(rng.randint(0, 8))] for p in chances], is_share)
        covered += mean.low < 0.3 < mean.high
    assert 0.91 < covered / 300 < 0.99


def test_one_item_says_little_about_the_tokens_of_a_step():
    mean = clustered_mean([[70_000]], is_share=False)
    assert mean.low < 35_000 and mean.high > 105_000
