# SPDX-License-Identifier: Apache-2.0
"""The report's page in a real browser."""

import json
import os
import shutil

import pytest
import torch

from taco_reward.episode.evidence import record_credit
from taco_reward.episode.log import EpisodeLog
from taco_reward.report import write_report
from tests.report.browser import Browser
from tests.report.made import claim, grounded, tool, write_run
from tests.support import picture

MARKUP = '</pre></script><script>window.ran=1</script>"\'><img src=x onerror="window.ran=1"><!-- {{ 7*7 }} &amp;'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    useful, misleading = tool(a1=False, thought="<think>A Zebra?"), tool(right=False, a1=True)
    record_credit(useful, torch.ones(8), torch.full([8], 0.15))
    record_credit(misleading, torch.tensor([0, 0, -1, -1, 0, 0, -1, -1.0]), torch.zeros(8))
    write_run(folder / "taco", [[useful, misleading, tool(), tool(right=False)]] * 12, thumbnails={0: [picture()] * 2})
    write_run(folder / "taco", [[tool()]], "val")
    write_run(folder / "argos", [[grounded(claim("sign"))]] * 3)
    write_report([folder / "taco", folder / "argos"], folder / "report.html")
    return folder / "report.html"


def shown(browser, **filters):
    return browser.run(f"""{{
        const form = document.querySelector("form");
        form.reset();
        for (const [name, value] of Object.entries({json.dumps(filters)})) form.elements[name].value = value;
        form.elements.text.dispatchEvent(new Event("input", {{bubbles: true}}));
        [...document.querySelectorAll("article")].filter(card => card.offsetHeight).length
    }}""")


def test_page_asks_for_nothing_but_itself_and_shows_its_curves_and_images(browser, page):
    browser.open(page)
    widths = browser.run("""Promise.all([...document.images].map(async image => {
        image.loading = "eager"; await image.decode(); return image.naturalWidth; }))""")
    assert widths == [56] * 24
    assert browser.run("document.querySelector('[data-metric=accuracy] polyline').getBBox().width") > 100
    urls = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in urls if not url.startswith("data:")} == {page.as_uri()}
    assert not browser.seen("Runtime.exceptionThrown") and not browser.seen("Log.entryAdded")


def test_filters_work_alone_and_together(browser, page):
    browser.open(page)
    cases = [
        ({"run": "1"}, 3),
        ({"split": "val"}, 1),
        ({"from": "9", "to": "10"}, 8),
        ({"to": "0"}, 0),
        ({"outcome": "misleading"}, 12),
        ({"mark": "wrong"}, 24),
        ({"text": " zEBRA"}, 12),
        ({"text": ".*"}, 0),
        ({"run": "0", "outcome": "no_call", "mark": "right", "to": "2"}, 3),
    ]
    assert [(filters, shown(browser, **filters)) for filters, _ in cases] == cases
    assert shown(browser) == 48 and browser.run("document.querySelector('output').value") == "52 of 52 match"
    assert browser.run("document.querySelector('#more').click(); document.querySelectorAll('[hidden]').length") == 1


def test_segments_take_the_colour_of_their_credit(browser, page):
    browser.open(page)

    def hues(outcome):
        parts = f"document.querySelector('[data-outcome={outcome}]').querySelectorAll('.part')"
        colours = browser.run(f"[...{parts}].map(part => getComputedStyle(part).backgroundColor.match(/\\d+/g))")
        return [round((int(green) - int(red)) / 150) for red, green, *_ in colours]

    assert (hues("useful"), hues("misleading"), hues("no_call")) == ([1, 1, 0, 1], [0, -1, 0, -1], [0])


def test_model_text_stays_text_even_without_the_pages_policy(browser, tmp_path):
    texts = dict.fromkeys(("question", "truth", "data_source", "category"), MARKUP)
    episode = tool(a1=False, thought=MARKUP + "SURROGATE", code=MARKUP, answer=MARKUP, choices=[MARKUP], **texts)
    episode.calls[0].stdout = episode.calls[0].error = episode.a1.text = MARKUP
    run = write_run(tmp_path / "<img src=x onerror=window.ran=1>", [[episode, grounded(claim(MARKUP))]])
    file = EpisodeLog(run).folder / "train-000001.jsonl"
    file.write_text(file.read_text().replace("SURROGATE", "\\ud800"))
    write_report([run], tmp_path / "report.html")

    browser.open(tmp_path / "report.html", policy=False)
    assert browser.run("[window.ran, document.scripts.length, document.images.length]") == [None, 1, 0]
    assert browser.run("document.querySelector('[data-outcome=useful] pre').textContent") == MARKUP + "\\ud800"
    assert shown(browser, text=MARKUP) == 2
