# SPDX-License-Identifier: Apache-2.0
"""What a reader does with a report that is open in a browser."""

import json


def texts(browser, selector):
    """Of the visible elements, each on one line."""
    return browser.run(f"""[...document.querySelectorAll({json.dumps(selector)})]
        .filter(node => node.checkVisibility()).map(node => node.innerText.replace(/\\s+/g, " ").trim())""")


def choose(browser, **filters):
    """Set these filters alone, and return how many groups and rollouts are then shown."""
    browser.run(f"""{{
        const form = document.querySelector("form");
        form.reset();
        for (const [name, value] of Object.entries({json.dumps(filters)}))
            form.elements[name][value === true ? "checked" : "value"] = value;
        form.elements.text.dispatchEvent(new Event("input", {{bubbles: true}}));
    }}""")
    return len(texts(browser, ".group")), len(texts(browser, "article"))


def chart(browser, metric, source=None):
    """Scroll to a chart, wait until it is drawn, and return an expression for it."""
    sources = f"=== {json.dumps(source)}" if source else "=== undefined"
    plot = f"""[...document.querySelectorAll(".chart")]
        .find(node => node.dataset.metric === {json.dumps(metric)} && node.dataset.source {sources})
        .querySelector(".plot")"""
    browser.run(f"{plot}.scrollIntoView({{block: 'center'}})")
    browser.until(f"Boolean({plot}.querySelector('.trace') && {plot}._ev.listenerCount('plotly_doubleclick'))")
    return plot


def place(browser, plot, step):
    """Where a step is on the screen."""
    return browser.run(f"""{{
        const box = {plot}.querySelector(".nsewdrag").getBoundingClientRect(), [from, to] = {plot}.layout.xaxis.range;
        [box.x + box.width * ({step} - from) / (to - from), box.y + box.height / 2]
    }}""")


def label(browser, plot, step):
    """The lines of a chart's hover label, once it speaks of this step."""
    lines = f"[...{plot}.querySelectorAll('.hoverlayer .legendtext')].map(line => line.textContent)"
    return browser.until(f"{lines}.some(line => line.includes('step {step},')) && {lines}")


def hover(browser, metric, step, source=None):
    plot = chart(browser, metric, source)
    browser.mouse("Moved", *place(browser, plot, step))
    return label(browser, plot, step)


def overflowing(browser):
    """What lies past the window's edge, or is cut off by a box that does not scroll."""
    return browser.run("""[document.documentElement, ...document.querySelectorAll("main *:not(.plot *, .scroll *)")]
        .filter(node => node.clientWidth > 1 && !node.matches(".scroll, .plot, select, input"))
        .filter(node => node.scrollWidth > node.clientWidth + 1).map(node => node.outerHTML.slice(0, 100))""")
