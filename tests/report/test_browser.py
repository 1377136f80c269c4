# SPDX-License-Identifier: Apache-2.0
"""The report's page in a real browser, on made-up episodes."""

import json
from urllib.parse import urlencode

import pytest
import torch

from taco_reward.episode.evidence import record_credit
from taco_reward.episode.log import EpisodeLog
from taco_reward.report import write_report
from tests.report.made import claim, grounded, in_groups, tool, write_evaluation, write_run
from tests.report.reading import chart, choose, hover, label, overflowing, place, texts
from tests.support import picture

pytestmark = pytest.mark.long
MARKUP = '</pre></script><script>window.ran=1</script>"\'><img src=x onerror="window.ran=1"><!-- {{ 7*7 }} &amp;'
LONG_WORD = "x" * 300


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    useful, misleading = tool(a1=False, thought="<think>A Zebra?" + "\nHm." * 40), tool(right=False, a1=True)
    accuracy = torch.tensor([[1] * 8, [0, 0, -1, -1, 0, 0, -1, -1.0]])
    record_credit([useful, misleading], {"accuracy": accuracy, "process": torch.tensor([[0.15] * 8, [0] * 8])})
    mixed, ill_formed = [useful, misleading, tool(), tool(right=False)], tool(answer=LONG_WORD, well_formed=False)
    steps = [in_groups(mixed, [tool(data_source=LONG_WORD[:100])] * 2)] * 23 + [in_groups([ill_formed, *mixed[1:]])]
    write_run(folder / "taco", steps, thumbnails={0: [picture()] * 2})
    write_run(folder / "taco", [[tool()]], "val")
    write_run(folder / "argos", [[grounded(claim("sign"))]] * 3)
    for name in ("taco", "argos"):
        (folder / name / "episodes/config.json").write_text(json.dumps({LONG_WORD: name * 100}))
    evaluations = [write_evaluation(folder / name, signs=marks) for name, marks in (("old", [0, 1]), ("new", [1, 1]))]
    write_report([folder / "taco", folder / "argos", *evaluations], folder / "report.html")
    return folder / "report.html"


def test_page_asks_for_nothing_but_itself_and_shows_its_curves_and_images(browser, page):
    browser.open(page)
    widths = browser.run("""Promise.all([...document.images].map(async image => {
        image.loading = "eager"; await image.decode(); return image.naturalWidth; }))""")
    assert widths == [56] * 48
    assert hover(browser, "accuracy", 12) == ["0.6667 at step 12, taco"]
    assert hover(browser, "accuracy", 1, "signs") == [
        "0.5 at step 1, taco",
        "1 at step 1, taco (val)",
        "1 at step 1, argos",
    ]
    urls = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in urls if not url.startswith("data:")} == {page.as_uri()}


def test_drag_zooms_every_chart_and_the_url_keeps_the_zoom(browser, page):
    def steps(metric):
        return [round(step) for step in browser.run(f"{chart(browser, metric)}.layout.xaxis.range")]

    browser.open(page)
    plot = chart(browser, "accuracy")
    start, end = place(browser, plot, 10.5), place(browser, plot, 17.5)
    for kind, at in (("Pressed", start), ("Moved", end), ("Released", end)):
        browser.mouse(kind, *at, button="left", buttons=1, clickCount=1)
    assert browser.until("location.hash") == "#zoom_from=10&zoom_to=18"
    assert steps("ill_formed_rate") == [10, 18]

    browser.open(page, "#zoom_from=10&zoom_to=18")
    assert steps("reward") == [10, 18]
    at = place(browser, plot := chart(browser, "reward"), 14)
    for clicks in (1, 2):
        for kind in ("Pressed", "Released"):
            browser.mouse(kind, *at, button="left", clickCount=clicks)
    assert browser.until(f"!location.hash && {plot}.layout.xaxis.range[1] > 24")


def test_filters_work_alone_and_together_and_keep_a_group_whole(browser, page):
    browser.open(page)
    cases = [
        ({"run": "argos"}, (3, 3)),
        ({"run": "taco", "split": "val"}, (1, 1)),
        ({"from": "9", "to": "10"}, (4, 12)),
        ({"from": "99"}, (0, 0)),
        ({"outcome": "misleading", "from": "20"}, (5, 20)),
        ({"mark": "wrong", "run": "taco", "only": True}, (24, 48)),
        ({"format": "ill-formed"}, (1, 4)),
        ({"signal": "none"}, (23, 46)),
        ({"source": LONG_WORD[:100]}, (23, 46)),
        ({"text": " zEBRA", "only": True}, (23, 23)),
        ({"text": ".*"}, (0, 0)),
        ({"run": "taco", "outcome": "no_call", "mark": "wrong", "to": "2", "only": True}, (2, 2)),
    ]
    assert [(filters, choose(browser, **filters)) for filters, _ in cases] == cases
    choose(browser, format="ill-formed")
    assert texts(browser, "output") == ["1 of the 55 groups that were logged, with 1 matching rollout"]
    assert [text[:22] for text in texts(browser, ".match")] == ["reward 0.50 ill-formed"]
    assert choose(browser) == (24, 96)
    browser.run("document.querySelector('#more').click()")
    assert (len(texts(browser, ".group")), texts(browser, "#more")) == (55, [])


def test_search_finds_every_line_that_a_card_shows(browser, page):
    browser.open(page)
    missed = browser.run("""{
        const form = document.querySelector("form"), missed = [];
        for (const [run, step] of [["taco", 24], ["taco", 1], ["argos", 1], ["new", 0]]) {
            const search = text => {
                Object.entries({run, from: step, to: step, text}).forEach(([k, v]) => form.elements[k].value = v);
                form.dispatchEvent(new Event("input"));
                return [...document.querySelectorAll(".group:not([hidden])")];
            };
            for (const [group, shown] of search("").map(group => [group, group.innerText]))
                for (const line of new Set(shown.split("\\n")))
                    if (!search(line).includes(group)) missed.push(line);
        }
        missed
    }""")
    assert missed == [] and choose(browser, text="misleading", only=True) == (24, 24)
    assert choose(browser, text="outcome +1.00 · process +0.15", only=True) == (23, 23)


def test_view_is_sent_by_its_url(browser, page):
    browser.open(page)
    shown = choose(browser, run="taco", outcome="useful", to="3", text="a zebra?", only=True)
    browser.run("document.querySelector('nav a').click()")
    browser.open(page, browser.run("location.hash"))
    assert len(texts(browser, "article")) == shown[1] == 3 and browser.run("document.activeElement.id") == "episodes"
    browser.run("location.hash = 'run=gone'")
    assert browser.until("document.querySelector('output').value.startsWith('0 of')")
    browser.run("document.querySelector('#clear').click()")
    assert browser.run("location.hash") == "" and len(texts(browser, "article")) == 96


def test_segments_take_the_colour_of_their_credit(browser, page):
    browser.open(page)

    def hues(outcome):
        parts = f"document.querySelector('[data-outcome={outcome}]').querySelectorAll('.part')"
        colours = browser.run(f"[...{parts}].map(part => getComputedStyle(part).backgroundColor.match(/\\d+/g))")
        return [round((int(green) - int(red)) / 150) for red, green, *_ in colours]

    assert (hues("useful"), hues("misleading"), hues("no_call")) == ([1, 1, 0, 1], [0, -1, 0, -1], [0])


def test_keyboard_reaches_every_control_and_all_that_scrolls(browser, page):
    browser.open(page, "#run=taco&from=23", size=(700, 900))
    browser.run("""
        window.unreached = new Set([...document.querySelectorAll("body *:not(.plot *)")].filter(node =>
            node.checkVisibility() && (node.matches("a, button, input, select, summary, .plot") ||
            /auto/.test(getComputedStyle(node).overflow) && node.scrollHeight + node.scrollWidth >
                node.clientHeight + node.clientWidth)));
        window.unmarked = [...unreached].filter(node => node.tabIndex < 0).length;
        addEventListener("focusin", event => unreached.delete(event.target));
    """)
    stops = browser.run("unreached.size")
    assert stops > 40 and browser.run("[...unreached].filter(node => node.matches('pre, .scroll')).length") >= 2
    browser.run("document.querySelector('nav a').focus()")
    for _ in range(stops + 5):
        browser.press("Tab")
    assert browser.run("[[...unreached].map(node => node.outerHTML), unmarked]") == [[], 0]

    browser.run("document.querySelector('.picture').focus()")
    browser.press("Enter")
    assert browser.run("document.activeElement.offsetWidth") > 380
    browser.run(f"{(plot := chart(browser, 'accuracy'))}.focus()")
    for key, step in (("End", 24), ("ArrowLeft", 23)):
        browser.press(key)
        assert browser.until(f"document.querySelector('#readout').textContent.includes('step {step},')")
    assert "0.6667 at step 23, taco" in label(browser, plot, 23)


def test_nothing_overflows_a_narrow_window(browser, page):
    browser.open(page)
    plot = chart(browser, "accuracy")
    browser.run("""document.querySelectorAll("details").forEach(node => node.open = true);
        document.querySelectorAll(".picture").forEach(node => node.click());
        document.querySelector("#more").click()""")
    for width in (320, 700):
        browser.resize(width, 700)
        browser.run(f"{plot}.scrollIntoView()")
        assert browser.until(f"{plot}.querySelector('svg').clientWidth === {plot}.clientWidth")
        assert overflowing(browser) == []


def test_terms_are_explained_and_a_flipped_item_opens_to_both_responses(browser, page):
    browser.open(page)
    terms = " ".join(texts(browser, "dl"))
    assert all(term in terms for term in "a1 a2 A1 A2 Δ useful misleading redundant failed Ill-formed".split())
    assert texts(browser, ".comparison tr")[1].startswith("signs +50.0 ")
    assert texts(browser, ".flip") == ["signs · row 0 What is on sign 0 of signs? 17 ✗ → 918 ✓"]
    browser.run("document.querySelector('.flip summary').focus()")
    browser.press("Enter")
    assert [text.split()[0] for text in texts(browser, ".flip .side")] == ["old", "new"]
    assert "<answer>17<" in texts(browser, ".flip .part")[0]


def test_text_stays_text_even_without_the_pages_policy(browser, tmp_path):
    fields = dict.fromkeys(("question", "truth", "data_source", "category"), MARKUP)
    episode = tool(a1=False, thought=MARKUP + "SURROGATE", code=MARKUP, answer=MARKUP, choices=[MARKUP], **fields)
    episode.calls[0].stdout = episode.calls[0].error = episode.a1.text = MARKUP
    names = ("<img src=x onerror=window.ran=1>", "<b>&lt;%{x}$a$")  # the second is what Plotly would read
    step = in_groups(*[[episode]] * 10, [grounded(claim(MARKUP))])  # enough for an alarm, which quotes the error
    runs = [write_run(tmp_path / name, [step]) for name in names]
    file = EpisodeLog(runs[0]).folder / "train-000001.jsonl"
    file.write_text(file.read_text().replace("SURROGATE", "\\ud800"))
    (file.parent / "config.json").write_text(json.dumps({MARKUP: MARKUP}))
    (runs[1] / "episodes/config.json").write_text("{}")
    runs += [write_evaluation(tmp_path / f"<img src={n}>", **{MARKUP: [n]}) for n in (0, 1)]
    write_report(runs, tmp_path / "report.html")

    browser.open(tmp_path / "report.html", "#" + urlencode({"run": MARKUP, "text": MARKUP}), policy=False)
    assert browser.run("document.querySelector('[name=run]').selectedOptions[0].text") == MARKUP
    assert hover(browser, "accuracy", 1, MARKUP)[1] == f"1 at step 1, {names[1]}"
    assert browser.run("[window.ran, document.scripts.length, document.images.length]") == [None, 4, 0]
    assert browser.run("document.querySelector('[data-outcome=useful] pre').textContent") == MARKUP + "\\ud800"
    assert choose(browser, text=MARKUP) == (24, 24) and "window.ran=1</script>" in texts(browser, ".alarm")[0]
