# SPDX-License-Identifier: Apache-2.0
"""A row means the same to `prepare` and to training or evaluation, which read a file directly."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.answers import check_answer
from taco_reward.data import text
from taco_reward.data.files import ProblemFiles
from taco_reward.data.instructions import without_format
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.prepare.run import Options, prepare
from tests.data.preparing import RED, TEAL, convert, save

ROW = {"image": "a.png", "question": "Q", "answer": "5"}
GEO3K = (
    "You FIRST think about the reasoning process as an internal monologue and then provide the final answer. "
    "The reasoning process MUST BE enclosed within <think> </think> tags. The final answer MUST BE put in \\boxed{}."
)


def directly(folder, name, rows):
    return list(ProblemFiles(save(folder / name, rows)))


@pytest.fixture(params=[convert, directly])
def read(request, tmp_path):
    return lambda name, rows: request.param(tmp_path, name, rows)


def verl(content, ground_truth="5", **columns):
    return {"prompt": [{"role": "user", "content": content}], "reward_model": {"ground_truth": ground_truth}, **columns}


@pytest.mark.parametrize(
    ("reader", "suffix"),
    [(convert, suffix) for suffix in (".json", ".jsonl", ".csv", ".xlsx", ".parquet")]
    + [(directly, ".jsonl"), (directly, ".parquet")],
)
@pytest.mark.parametrize("answer", [1, 1.0, 4])
def test_number_that_may_be_a_position_is_never_guessed(tmp_path, reader, suffix, answer):
    with pytest.raises(DataError, match=r"(row|line) \d: .*text or its position.*answer_text=.*answer_index="):
        reader(tmp_path, "q" + suffix, [ROW | {"choices": [4, 3, 2, 1], "answer": answer}])


@pytest.mark.parametrize(
    ("choices", "answer", "right"),
    [([4, 3, 2, 1], "1", "D"), ([4, 3, 2, 1], "B", "B"), ([10, 20], 20, "B"), ([1, 2, 3], 3, "C"), ([0, 1], 0, "A")],
)
def test_answer_with_one_reading_is_taken(read, choices, answer, right):
    (problem,) = read("q.jsonl", [ROW | {"choices": choices, "answer": answer}])
    assert [letter for letter in "ABCD" if check_answer(letter, problem.truth, problem.choices) == 1] == [right]


@pytest.mark.parametrize(("field", "right"), [("answer_index", "B"), ("answer_text", "D")])
def test_map_says_what_the_number_is(tmp_path, field, right):
    rows = [ROW | {"A": 4, "B": 3, "C": 2, "D": 1, "answer": 1}]
    (problem,) = convert(tmp_path, "q.csv", rows, columns={field: "answer"})
    assert [letter for letter in "ABCD" if check_answer(letter, problem.truth, problem.choices) == 1] == [right]


def test_decimal_comma_between_semicolons_is_a_decimal(tmp_path):
    found = convert(tmp_path, "q.csv", "image;question;answer\na.png;Q;1,5\na.png;Q;0,125")
    assert [check_answer(said, problem.truth) for said, problem in zip(("1.5", "1/8"), found, strict=True)] == [1, 1]


def test_ambiguous_row_stays_so_in_the_side_file(tmp_path):
    convert(tmp_path, "q.csv", [ROW | {"choices": [4, 3, 2, 1], "answer": answer} for answer in "A1"], skip_bad=True)
    with pytest.raises(DataError, match="text or its position"):
        prepare(str(tmp_path / "out.rejected.jsonl"), tmp_path / "again.parquet", Options())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("answer", ["é", "5 €", "90°", "½", "3×4", "5 µm", "Ærø Å", "“it’s” – so…", "niño", "plain"])
def test_short_file_reads_the_same_in_each_encoding(tmp_path, encoding, answer):
    line = json.dumps(ROW | {"answer": answer}, ensure_ascii=False)
    (from_lines,) = directly(tmp_path, "q.ndjson", line.encode(encoding))
    (from_table,) = convert(tmp_path, "q.csv", f"image,question,answer\r\na.png,Q,{answer}".encode(encoding))
    assert from_lines.truth == from_table.truth == answer


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("shift", range(3))
def test_encoding_may_show_late_and_on_the_samples_edge(read, monkeypatch, encoding, shift):
    late = 5 * 2**16
    monkeypatch.setattr(text, "SAMPLE_BYTES", late)
    line = json.dumps(ROW | {"answer": "5 €"}, ensure_ascii=False).encode(encoding)
    padding = b"\n" * (late - line.index("€".encode(encoding)) - shift)
    assert read("q.jsonl", padding + line)[0].truth == "5 €"


@pytest.mark.parametrize(
    "answer",
    ["这是什么动物".encode("gbk"), "кошка".encode("cp1251"), "これは何ですか".encode("cp932"), b"caf\xc3\xa9 caf\xe9"],
)
def test_other_encoding_is_refused_rather_than_garbled(read, answer):
    with pytest.raises(DataError, match="q.jsonl: .*Save it as UTF-8"):
        read("q.jsonl", json.dumps(ROW).encode().replace(b"5", answer))


def test_accents_stored_apart_are_joined(read):
    assert read("q.jsonl", [ROW | {"answer": "cafe\u0301"}])[0].truth == "caf\xe9"


@pytest.mark.parametrize("depth", [500, 100_000])
def test_deep_json_is_a_bad_row(tmp_path, depth):
    deep = json.dumps(ROW).replace('"5"', '"5", "x": ' + "[" * depth + "]" * depth)
    for reader, name in ((directly, "q.jsonl"), (convert, "q.jsonl"), (convert, "q.json")):
        with pytest.raises(DataError, match=f"{name}.*line 2: .*nested more than 100"):
            reader(tmp_path, name, f"{json.dumps(ROW)}\n{deep}")
    assert len(convert(tmp_path, "q.jsonl", f"{deep}\n{json.dumps(ROW)}", skip_bad=True)) == 1


def test_mmmu_images_keep_their_numbers(read):
    def row(*images):
        columns = {f"image_{n + 1}": {"bytes": image} if image else None for n, image in enumerate(images)}
        return {"question": "Is <image 2> red?", "options": "['yes', 'no']", "answer": "A", **columns}

    two, one = read("q.parquet", [row(TEAL, RED, None), row(RED, None, None)])
    assert (two.images, one.images, two.text()) == ([TEAL, RED], [RED], "Is <image 2> red?\nA. yes\nB. no")
    with pytest.raises(DataError, match="row 1: `image_2` is empty, but `image_3` is not"):
        read("gap.parquet", [row(TEAL, None, RED)])


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ({"A": "cat", "B": "dog", "C": "nan", "D": "nan"}, "Q\nA. cat\nB. dog"),
        ({"A": "cat", "B": "dog", "C": "", "D": "nan"}, "Q\nA. cat\nB. dog"),
        ({"choices": ["cat", "dog", "nan"]}, "Q\nA. cat\nB. dog"),
        ({"question": "Q\nOptions: A: cat, B: dog, C: nan, D: nan"}, "Q\nOptions: A: cat, B: dog"),
        ({"question": "Q\n(A) cat\n(B) dog\n(C) nan"}, "Q\n(A) cat\n(B) dog"),
        ({"choices": ["0", "nan", "nan"]}, "Q\nA. 0\nB. nan"),  # the ground truth
        ({"choices": ["0", "inf", "NaN"]}, "Q\nA. 0\nB. inf\nC. NaN"),
        ({"A": "nan", "B": "nan", "answer": "5"}, "Q"),
    ],
)
def test_nan_for_an_absent_option_is_no_option(read, row, shown):
    assert read("q.jsonl", [ROW | {"answer": "B"} | row])[0].text() == shown


def test_verls_own_files_become_neutral(read):
    gsm8k = verl('How many? Let\'s think step by step and output the final answer after "####".', "72")
    geo3k = verl(f"<image>Find x. {GEO3K}", "<think>So.</think><answer>3</answer>", images=[{"bytes": RED}])
    (sums,), (figure,) = read("gsm8k.parquet", [gsm8k]), read("geo3k.parquet", [geo3k])
    assert (sums.question, sums.truth, sums.images) == ("How many?", "72", [])
    assert (figure.question, figure.truth) == ("<image>Find x.", "3")
    assert load_image(figure.images[0]).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize("mark", ["<image>", "<video>"])
def test_verl_row_that_lost_its_media_is_not_text_only(read, mark):
    with pytest.raises(DataError, match="line 1: .*(image|video)"):
        read("q.jsonl", [verl(f"{mark}Find x.")])


@pytest.mark.parametrize("question", ["Find x.", "Find $x$", "Which?\nA. 1\nB. 2"])
@pytest.mark.parametrize(
    "form",
    [
        f"%s {GEO3K}",
        "%s\n\n" + GEO3K.replace("put in \\boxed{}", "enclosed within <answer> </answer> tags"),
        "%s Let's think step by step and output the final answer after `####`.",
        "%s Put your final answer in the format of `#### <answer>`.",
        "%s\nPlease reason step by step, and put your final answer within \\boxed{}.",
        "Put your answer in $\\boxed{{}}$. %s",
        "%s\nThe answer format must be: \\boxed{'The final answer goes here.'}",
        "The last line of your response should be of the form Answer: $Answer (without quotes) where $Answer is the "
        'answer to the problem.\n\n%s\n\nRemember to put your answer on its own line after "Answer:".',
    ],
)
def test_other_answer_format_is_taken_out(question, form):
    assert without_format(form % question) == question


@pytest.mark.parametrize(
    ("question", "left"),
    [
        ("Round your answer to two places and put it in \\boxed{}.", "Round your answer to two places."),
        ("Give your answer in degrees, within \\boxed{}.", "Give your answer in degrees."),
        ("What goes in \\boxed{}, if 3 + \\boxed{} = 5?", None),
        ("Is the answer in \\boxed{7} right? Give your answer in metres.", None),
        ("#### Table 1\nWhat is the answer in row 2?", None),
    ],
)
def test_what_the_question_asks_stays(question, left):
    assert without_format(question) == (left or question)


def test_format_in_unknown_words_is_reported(tmp_path):
    file = save(tmp_path / "q.jsonl", [ROW, ROW | {"question": "Q 请将最终答案放在\\boxed{}中。"}])
    lines = list(prepare(str(file), tmp_path / "out.parquet", Options()).lines())
    assert "another format" in lines[-2] and lines[-2].endswith(": 1") and "line 2" in lines[-1]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from("Put your the final answer in within box 7 ? . , <image> \n #".split(" ")), max_size=9))
def test_question_that_names_no_format_is_untouched(words):
    question = " ".join(words).strip()
    assert without_format(question) == question
