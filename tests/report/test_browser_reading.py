# SPDX-License-Identifier: Apache-2.0
"""In a real browser: what a reader looks for is on the page, in sight, and true."""

import base64
import json

import pytest

from taco_reward.episode.log import EpisodeLog
from taco_reward.report import write_report
from taco_reward.report.sampling import Choice
from tests.report.made import in_groups, tool, write_evaluation, write_run, write_setup
from tests.report.reading import choose, hover, overflowing, texts
from tests.support import picture

pytestmark = pytest.mark.long
RIGHT, WRONG = tool(), tool(right=False)


@pytest.fixture
def show(browser, tmp_path):
    def show(*runs, size=(1280, 720), **options):
        write_report(runs, tmp_path / "report.html", **options)
        browser.open(tmp_path / "report.html", size=size)

    return show


def is_in_sight(browser, box):
    """Whether a reader sees the top of this element or range, without any scrolling."""
    return browser.run(f"""{{
        const it = {box}, {{left, top}} = it.getBoundingClientRect();
        (it.startContainer?.parentNode ?? it).contains(document.elementFromPoint(left + 5, top + 5))
    }}""")


def test_card_shows_a_calls_error_even_if_the_model_never_saw_it(browser, show, tmp_path):
    dropped, last = tool(a1=False), tool(a1=False)
    for episode in (dropped, last):
        call = episode.calls[0]
        call.stdout, call.error, call.shown = "row\n" * 99, "Traceback\n" * 99 + "NameError: zoom", False
    del last.spans[2:]  # not even the notice fitted
    show(write_run(tmp_path / "run", [in_groups([dropped, last, RIGHT])]))
    assert choose(browser, outcome="call_error", only=True) == (1, 2)
    assert all("call error NameError: zoom before the call" in card for card in texts(browser, "article"))
    assert [error[-15:] for error in texts(browser, ".error")] == ["NameError: zoom"] * 2
    assert "never saw" in texts(browser, ".unshown")[1]


def test_every_episode_of_a_run_that_fits_is_there_and_a_choice_reaches_any_other(browser, show, tmp_path):
    run = write_run(tmp_path / "run", [in_groups(*[[RIGHT] * 7 + [WRONG]] * 25)] * 10)
    show(run)
    assert texts(browser, "output") == ["250 of the 250 groups that were logged, with 2,000 matching rollouts"]
    size = (tmp_path / "report.html").stat().st_size - 1_000_000
    show(run, max_bytes=size)
    assert "This is a sample" in texts(browser, "#sampling")[0] and "--steps 10" in texts(browser, "#sampling")[0]
    assert (tmp_path / "report.html").stat().st_size > size - 10_000
    show(run, max_bytes=size, choice=Choice.parse(["3"], ["wrong"]))
    assert texts(browser, "output") == ["25 of the 25 groups that were chosen, with 200 matching rollouts"]
    assert texts(browser, ".reward")[0] == "reward -0.50", "the chosen rollout comes first"


def test_header_gives_the_rate_that_its_chart_shows_and_why_no_alarm_is_on(browser, show, tmp_path):
    def step(silent, episode):
        return in_groups(*[[episode] * 2] * silent, *[[RIGHT, WRONG]] * (64 - silent))

    runs = {"near": [step(52, WRONG)], "low": [step(40, WRONG)], "done": [step(0, RIGHT)] + [step(64, RIGHT)] * 5}
    show(*(write_run(tmp_path / name, steps) for name, steps in runs.items()))
    near, low, done = texts(browser, ".run")
    assert "Groups with no signal: 81% at step 1. The limit is 80%. The alarm is off, since with so few" in near
    assert "groups with no signal 62% (limit 80%)" in low and "100% at steps 2–6" in done and "converged" in done


def test_two_short_spells_read_as_two_and_each_figure_names_its_steps(browser, show, tmp_path):
    ill = tool(right=False, well_formed=False)
    healthy, bad, worse = (in_groups(*[[RIGHT] * (8 - n) + [ill] * n] * 64) for n in (1, 6, 7))
    show(write_run(tmp_path / "run", [healthy, bad, *[healthy] * 4, worse, *[healthy] * 6]))
    (alarm,) = texts(browser, ".alarm")
    assert "ill-formed: off now; it was on at step 2, step 7. At step 7: 88% of 512 responses break" in alarm
    assert texts(browser, ".states")[0].startswith("At steps 9–13: ill-formed responses 12% (limit 50%)")


def test_evaluations_name_their_model_and_settings_and_a_flip_has_its_picture_crop_and_output(browser, show, tmp_path):
    on, off = (write_evaluation(tmp_path / name, signs=[0]) for name in ("on", "off"))
    called = tool(a1=False, question="<image>What is on sign 0 of signs?")
    called.calls[0].stdout = "a crop of the sign"
    EpisodeLog(on).write("val", 0, [called], {0: [picture()] * 2})
    write_setup(on, "runs/rl/global_step_9/actor/huggingface")
    write_setup(off, "runs/rl/global_step_9/actor/huggingface", evaluate={"tools": False})
    show(off, on, size=(360, 700))
    assert "an evaluation of runs/rl/global_step_9, with its tools off" in texts(browser, ".run")[0]
    assert texts(browser, "#setups tr")[1:] == ["evaluate.tools false true"]
    assert texts(browser, ".comparison .note")[0].startswith("This is one checkpoint, and what changed is evaluate.")
    assert texts(browser, "#models tr") == ["model seeds signs", "off 1 0.0", "on 1 100.0"]
    saved = browser.run("document.querySelector('[download=\"table.tex\"]').href").partition(",")[2]
    assert rb"\toprule" in base64.b64decode(saved)
    browser.run("document.querySelector('.flip').open = true; document.querySelector('.side .picture').click()")
    assert texts(browser, ".flip figcaption") == ["input", "crop"] and overflowing(browser) == []
    assert texts(browser, ".side .output") == ["output a crop of the sign [1 image]"]
    assert browser.run("document.querySelector('.side img').offsetWidth") > 250


def test_long_setting_and_long_name_keep_the_part_that_differs(browser, show, tmp_path):
    runs = []
    for rate in ("1e-6", "5e-6"):
        run = write_run(tmp_path / f"qwen2.5-vl-7b-instruct_thyme-sft_lr{rate}_batch256_rollouts8_final", [[RIGHT]])
        files = [f"data/part-{n}.parquet" for n in range(60)]
        files[30] = f"data/{rate}.parquet"
        (run / "episodes/config.json").write_text(json.dumps({"data": {"train_files": files}}))
        runs.append(run)
    show(*runs)
    assert texts(browser, "#differences mark") == ["1e", "5e"] and len(texts(browser, "#differences tr")[1]) < 250
    menu = browser.run("[...document.querySelector('[name=run]').options].slice(1).map(option => option.text)")
    for names, room in ((menu, 28), (hover(browser, "accuracy", 1), 30)):
        assert "lr1e-6" in names[0] and "lr5e-6" in names[1] and len(names[0]) <= room


@pytest.mark.parametrize("size", [(1280, 720), (380, 740)])
def test_rollout_and_words_that_match_are_in_sight(browser, show, tmp_path, size):
    odd = tool(right=False, thought="<think>" + "Hm.\n" * 200 + "A (zebra)?" + "\nHm." * 200)
    show(write_run(tmp_path / "run", [in_groups(*[[RIGHT] * 31 + [odd]] * 3)]), size=size)
    browser.run(
        f"document.querySelector('{'.group:last-child' if size[0] > 1000 else '[name=text]'}').scrollIntoView()"
    )
    choose(browser, text="a (ZEBRA)")
    assert is_in_sight(browser, "document.querySelector('.match')")
    assert is_in_sight(browser, "[...CSS.highlights.get('found')][0]")
    choose(browser)
    assert texts(browser, "article .reward")[0] == "reward 1.50"
