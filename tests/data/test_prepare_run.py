# SPDX-License-Identifier: Apache-2.0
"""A run of `prepare`: what it reads, what it sets aside, and what it leaves on disk."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from taco_reward.commands.prepare import prepare as command
from taco_reward.data.files import ProblemFiles
from taco_reward.errors import ConfigError, DataError
from taco_reward.prepare import sources
from taco_reward.prepare.run import Options, prepare
from tests.data.preparing import RED, TEAL, b64, convert, film, problems, save

GOOD = {"image": "a.png", "question": "Q", "answer": "5"}
BAD = {
    "no such image file": GOOD | {"image": "gone.png"},
    "Cannot use the image": GOOD | {"image": b64(TEAL[:-40])},
    "video": {"video": b64(b"no film" * 9), "question": "Q", "answer": "5"},
    "letter past the 2 choices": GOOD | {"answer": "E", "choices": ["x", "y"]},
    "`answer` is empty": GOOD | {"answer": " "},
}


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def set_aside(folder):
    return [json.loads(line) for line in (folder / "out.rejected.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("cause", BAD)
def test_bad_row_stops_the_run_and_spares_the_earlier_output(tmp_path, cause):
    (tmp_path / "out.parquet").write_text("earlier")
    with pytest.raises(DataError, match=f"q.jsonl, line 2: .*{cause}"):
        convert(tmp_path, "q.jsonl", [GOOD, BAD[cause], GOOD])
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.png", "out.parquet", "q.jsonl"]
    assert (tmp_path / "out.parquet").read_text() == "earlier"


def test_skipped_rows_are_kept_whole_with_their_cause(tmp_path):
    sentence = GOOD | {"answer": "The car is parked to the left of the tree.", "note": "x"}
    text = "".join(json.dumps(row) + "\n" for row in [GOOD, *BAD.values(), sentence]) + "{oops\n"
    output = run(save(tmp_path / "q.jsonl", text), "--out", tmp_path / "out.parquet", "--skip-bad")
    assert [problem.truth for problem in problems(tmp_path / "out.parquet")] == ["5", sentence["answer"]]
    rows = set_aside(tmp_path)
    notes = [row.pop("rejected") for row in rows]
    assert rows == [*BAD.values(), {"raw": "{oops\n"}]
    assert all(cause in note["cause"] for cause, note in zip([*BAD, "not JSON"], notes, strict=True))
    assert [note["place"] for note in notes] == [f"line {n}" for n in (2, 3, 4, 5, 6, 8)]
    for shown in (
        "Wrote 2 of 8 rows",
        "rejected.jsonl: 6",
        "scores them): 1",
        "line 7: 'The car",
        "will not see: 'note'",
    ):
        assert shown in output
    convert(tmp_path, "q.jsonl", [GOOD])
    assert not (tmp_path / "out.rejected.jsonl").exists()  # it described the output that was replaced


def test_corrected_side_file_can_be_prepared(tmp_path):
    rows = [{"image": {"bytes": RED}, "question": "Q", "answer": answer} for answer in ("5", None)]
    convert(tmp_path, "q.parquet", rows, skip_bad=True)
    (corrected,) = convert(tmp_path / "next", "q.jsonl", [set_aside(tmp_path)[0] | {"answer": "6"}])
    assert (corrected.images, corrected.truth) == ([RED], "6")


def test_skipping_goes_on_after_a_malformed_table_line_but_never_writes_an_empty_output(tmp_path):
    broken = 'image,question,answer\na.png,"EXIT" sign?,no\n'
    with pytest.raises(DataError, match="No row can be used.*line 2"):
        convert(tmp_path, "q.csv", broken, skip_bad=True)
    assert not list(tmp_path.glob("*out*"))
    assert [problem.truth for problem in convert(tmp_path, "q.csv", broken + "a.png,Q,5", skip_bad=True)] == ["5"]
    assert set_aside(tmp_path)[0]["raw"] == 'a.png,"EXIT" sign?,no\n'


@pytest.mark.parametrize(
    ("broken", "later"),
    [
        ('a.png,"Open,5', "a.png,Q,5"),
        ('a.png,Q,"5', 'a.png,Size?,5"'),  # the two quotes pair up, and the cells would fit
        ('a.png,"Open,5', 'a.png,"Two, and\nthree\nlines",5'),
    ],
)
def test_open_quote_costs_only_its_own_row(tmp_path, broken, later):
    lines = ["image,question,answer", "a.png,Q,0", broken, *(f"a.png,Q,{n}" for n in range(1, 50)), later, "a.png,Q,x"]
    found = convert(tmp_path, "q.csv", "\n".join(lines), skip_bad=True)
    assert [problem.truth for problem in found] == [*map(str, range(50)), later.rpartition(",")[2], "x"]
    assert [(row["raw"], row["rejected"]["place"]) for row in set_aside(tmp_path)] == [(broken + "\n", "line 3")]


def test_end_of_a_bad_rows_cell_never_becomes_a_row(tmp_path):
    text = 'question,answer,image\n"The "EXIT" sign\nis where?",left,a.png\nQ,5,a.png\n'
    assert [problem.truth for problem in convert(tmp_path, "q.csv", text, skip_bad=True)] == ["5"]
    assert "".join(row["raw"] for row in set_aside(tmp_path)) in text and len(set_aside(tmp_path)) == 2


def test_file_that_links_lead_to_is_read_once(tmp_path):
    folder = save(tmp_path / "set/real/q.csv", [GOOD]).parents[1]
    save(tmp_path / "elsewhere/r.csv", [GOOD | {"answer": "6"}])
    links = {"a.csv": "real/q.csv", "latest": "real", "real/up": "..", "top": "..", "x": "../elsewhere", "y": "x"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    prepare(str(folder), tmp_path / "out.parquet", Options())
    assert [problem.truth for problem in problems(tmp_path / "out.parquet")] == ["5", "6"]


def test_workbook_beside_its_export_is_not_read_twice(tmp_path):
    for name in ("q.csv", "q.xlsx"):
        save(tmp_path / "set" / name, [GOOD])
    with pytest.raises(DataError, match="q.csv and q.xlsx, which may be the same rows"):
        prepare(str(tmp_path / "set"), tmp_path / "out.parquet", Options())


def test_output_can_neither_overwrite_the_input_nor_become_a_shard(tmp_path):
    shard, side = save(tmp_path / "set/q.parquet", [GOOD]), save(tmp_path / "out.rejected.jsonl", [GOOD])
    (tmp_path / "link.parquet").symlink_to(shard)
    for given, out in [
        (shard, shard),
        (shard, "link.parquet"),
        (shard.parent, "set/sub/o.parquet"),
        (side, "out.parquet"),
    ]:
        with pytest.raises(ConfigError, match="overwritten|as a shard"):
            prepare(str(given), tmp_path / out, Options())


def test_folder_is_read_in_order_and_its_splits_are_never_mixed(tmp_path):
    for name in ("data/train-10.csv", "data/train-2.parquet", "data/test-1.jsonl", ".cache/train.jsonl"):
        save(tmp_path / "set" / name, [GOOD | {"answer": Path(name).stem}])
    save(tmp_path / "set/train/dataset_info.json", "{not a shard")
    folder, out = str(tmp_path / "set"), tmp_path / "out.parquet"
    with pytest.raises(DataError, match=r"several splits \(test, train\).*--split"):
        prepare(folder, out, Options())
    prepare(folder, out, Options(split="train"))
    assert [(problem.truth, problem.data_source) for problem in problems(out)] == [
        ("train-2", "set"),
        ("train-10", "set"),
    ]


@pytest.mark.parametrize(
    ("given", "split"),
    [("dta/set", None), ("dta/q.csv", "train"), ("data/st", "train"), ("./dta/set", "train"), ("st", "train")],
)
def test_mistyped_path_is_no_hub_request(tmp_path, monkeypatch, given, split):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sources, "_hub_shards", lambda *_: pytest.fail("asked the Hub"))
    with pytest.raises(DataError, match=f"{given}: no such file"):
        prepare(given, tmp_path / "out.parquet", Options(split=split))


def test_without_a_model_nothing_heavy_is_imported(tmp_path):
    file = save(tmp_path / "q.jsonl", [GOOD, {"video": b64(film()), "question": "Q", "answer": "5"}])
    code = (
        "import sys, pathlib; from taco_reward.commands.prepare import prepare;"
        "prepare(sys.argv[1], pathlib.Path(sys.argv[2]));"
        "assert not {'torch', 'transformers', 'datasets', 'verl', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, file, tmp_path / "out.parquet"], check=True)


@pytest.mark.parametrize("recipe", ["taco", "argos"])
def test_overlong_prompts_are_set_aside_and_shown(tmp_path, qwen, recipe):
    rows = [GOOD, GOOD | {"question": "why " * 3000}, {"video": b64(film()), "question": "Q", "answer": "5"}]
    arguments = [save(tmp_path / "q.jsonl", rows), "--out", tmp_path / "out.parquet", "--max-prompt-length", 2000]
    output = run(*arguments, "--model", qwen, "--recipe", recipe)
    assert "Wrote 2 of 3" in output and "too long" in output and "line 2: the prompt takes" in output
    assert [row["question"] for row in set_aside(tmp_path)] == [rows[1]["question"]]
    with pytest.raises(ConfigError, match="Add --model"):
        run(*arguments)


def test_output_loads_in_training_and_in_verls_own_dataset(tmp_path, qwen):
    from omegaconf import OmegaConf
    from transformers import AutoProcessor
    from verl.utils.dataset.rl_dataset import RLHFDataset

    clip = save(tmp_path / "v.mp4", film())
    rows = [
        GOOD | {"image": ["a.png", b64(RED)], "question": "Is <image> in <image>?"},
        {"video": "v.mp4", "question": "<video>When?", "answer": "1.50"},
        GOOD | {"image": []},
    ]
    assert convert(tmp_path, "q.jsonl", rows) == list(ProblemFiles(tmp_path / "out.parquet"))
    processor, config = AutoProcessor.from_pretrained(qwen), OmegaConf.create({"filter_overlong_prompts": False})
    dataset = RLHFDataset(str(tmp_path / "out.parquet"), processor.tokenizer, config, processor)
    images, video, text = (dataset[n]["raw_prompt"][0]["content"] for n in range(3))
    assert [part["type"] for part in images] == ["text", "image", "text", "image", "text"] and text == "Q"
    assert images[3]["image"].getpixel((0, 0)) == (255, 0, 0)
    assert [part["type"] for part in video] == ["video", "text"] and video[0]["video"] == str(clip)
    assert dataset[1]["reward_model"]["ground_truth"] == "1.50"
