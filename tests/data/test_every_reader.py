# SPDX-License-Identifier: Apache-2.0
"""A row means the same to `prepare` and to training or evaluation, which read a file directly."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.answers import check_answer
from taco_reward.cli import app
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("answer", ["5 €", "Łódź 出口", "“it’s” – so…"])
def test_unicode_needs_no_option(tmp_path, encoding, answer):
    line = json.dumps(ROW | {"answer": answer}, ensure_ascii=False)
    (from_lines,) = directly(tmp_path, "q.ndjson", line.encode(encoding))
    (from_table,) = convert(tmp_path, "q.csv", f"image,question,answer\r\na.png,Q,{answer}".encode(encoding))
    assert from_lines.truth == from_table.truth == answer


@pytest.mark.parametrize(
    ("answer", "encoding"),
    [("Łódź", "cp1250"), ("出口", "gbk"), ("5 €", "cp1252"), ("café", "mac-roman"), ("出口", "cp932")],
)
def test_code_page_is_refused_until_it_is_named(tmp_path, answer, encoding):
    content = b"\n" * 2**16 + json.dumps(ROW | {"answer": answer}, ensure_ascii=False).encode(encoding)
    for reader in (convert, directly):
        with pytest.raises(DataError, match='q.jsonl: .*"answer".*--encoding'):
            reader(tmp_path, "q.jsonl", content)
    assert convert(tmp_path, "q.jsonl", content, encoding=encoding)[0].truth == answer
    assert ProblemFiles(tmp_path / "q.jsonl", encoding)[0].truth == answer


def test_byte_order_mark_beats_the_named_encoding(tmp_path):
    content = "image,question,answer\na.png,Q,é".encode("utf-8-sig")
    assert convert(tmp_path, "q.csv", content, encoding="cp1252")[0].truth == "é"


@pytest.mark.parametrize("command", ["prepare", "verify", "curate taco-rl", "evaluate no-model"])
def test_each_command_hands_its_encoding_to_the_reader(tmp_path, command):
    arguments = [*command.split(), str(save(tmp_path / "q.jsonl", [ROW])), "--out", str(tmp_path / "out.parquet")]
    with pytest.raises(SystemExit, match="--encoding ansi-1: no such encoding"):
        app([*arguments, "--encoding", "ansi-1"], standalone_mode=False)


@pytest.mark.parametrize("field", ["question", "answer", "id", "category", "system"])
def test_half_a_character_is_a_bad_row(read, field):
    with pytest.raises(DataError, match="line 1: .*half a character"):
        read("q.jsonl", [ROW | {field: "a \ud83d"}])


@pytest.mark.parametrize(
    "options",
    [
        {"option": "A. red;B．blue; C. green"},
        {"options": "(A) red (B) blue ;(C) green"},
        {"choices": "A) red\nB) blue\nC) green"},
        {"Option A": "red", "Option B": "blue", "Option C": "green"},
    ],
)
def test_lettered_options_reach_the_model(read, options):
    assert read("q.jsonl", [ROW | options | {"answer": "B"}])[0].text() == "Q\nA. red\nB. blue\nC. green"


def test_letter_inside_an_option_is_no_label(read):
    options = "A. Go to B. Stop;B. Turn to ;C.; C. Stay"
    assert read("q.jsonl", [ROW | {"option": options, "answer": "B"}])[0].choices == [
        "Go to B. Stop",
        "Turn to ;C.",
        "Stay",
    ]


def test_options_in_an_unknown_column_are_not_dropped(tmp_path):
    rows = [ROW | {"candidates": ["red", "blue"], "answer": "B"}]
    with pytest.raises(DataError, match="--map choices=candidates"):
        convert(tmp_path, "q.jsonl", rows)
    assert convert(tmp_path, "q.jsonl", rows, columns={"choices": "candidates"})[0].choices == ["red", "blue"]


@pytest.mark.parametrize(("choices", "answer"), [("CAB", "A"), ("cab", "a"), ("BCD", "C")])
def test_letter_that_is_another_options_text_is_ambiguous(read, choices, answer):
    with pytest.raises(DataError, match="text or its letter"):
        read("q.jsonl", [ROW | {"choices": list(choices), "answer": answer}])


@pytest.mark.parametrize(
    "row",
    [
        {"choices": ["A", "C", "B"], "answer": "A"},
        {"choices": ["C", "A", "B"], "answer": "(A)"},
        {"choices": ["A. C", "B. A"], "answer": "A"},
        {"A": "C", "B": "A", "answer": "A"},
        {"option": "A. C; B. A", "answer": "A"},
        {"choices": ["F", "G"], "answer": "F"},
    ],
)
def test_letter_is_clear_where_the_row_shows_its_labels(read, row):
    assert read("q.jsonl", [ROW | row])[0].answer() == "A"


@pytest.mark.parametrize(("field", "letter"), [("answer_letter", "A"), ("answer_text", "B")])
def test_map_settles_an_ambiguous_letter(tmp_path, field, letter):
    rows = [ROW | {"choices": ["C", "A", "B"], "answer": "A"}]
    assert convert(tmp_path, "q.jsonl", rows, columns={field: "answer"})[0].answer() == letter


def test_any_of_a_list_of_texts_is_right(read):
    (problem,) = read("q.jsonl", [ROW | {"answer": ["O'Neil's", r"\{1\}", "9.4 g"]}])
    said = ["O'Neil's", r"\{1\}", "9.4g", "O'Neil's or 9.4 g", "9"]
    assert [check_answer(text, problem.truth) for text in said] == [1, 1, 1, -1, -1]
    assert (problem.unmatchable(), len(problem.ground_truth)) == (None, 3)


@pytest.mark.parametrize(
    ("row", "columns", "truth", "images"),
    [
        ({"question": "Q", "answer": "Half of 36 is <<36/2=18>>18.\n#### 18"}, {}, "18", []),
        ({"question": "Q", "answer": "18", "level": 1}, {"image": ""}, "18", []),
        ({"id": 1, "image_path": "a.png", "question": "Q", "answers": ["a b", "ab"]}, {}, "a b<OR>ab", [TEAL]),
        ({"ID": "x", "image_path": "a.png", "question": "Q", "option": "A. B;B. A", "answer": "A"}, {}, "A", [TEAL]),
    ],
    ids=["GSM8K", "text only", "OCRBench", "We-Math"],
)
def test_published_layout_is_prepared(tmp_path, row, columns, truth, images):
    (problem,) = convert(tmp_path, "q.jsonl", [row], columns=columns)
    assert (problem.truth, problem.images) == (truth, images)


@pytest.mark.parametrize("ending", ["", " (if no tools needed)"])
def test_what_follows_an_instruction_stays(ending):
    instruction = (
        "Think first, call **image_zoom_in_tool** if needed, then answer. Format strictly as:  <think>...</think>  "
        f"<tool_call>...</tool_call> (if tools needed)  <answer>...</answer>{ending}"
    )
    assert without_format(f"Which?\n{instruction}\nA. red\nB. blue").split() == "Which? A. red B. blue".split()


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
