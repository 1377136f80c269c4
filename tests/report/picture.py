# SPDX-License-Identifier: Apache-2.0
"""Takes the manual's picture: `python -m tests.report.picture runs/quickstart/report.html docs/report.png`."""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.report.browser import Browser

WIDTH = 1400
# The first row of curves, verl's, and the first group with pictures that has both a useful and a misleading call.
ARRANGE = """{
    const all = selector => [...document.querySelectorAll(selector)];
    const worth = group => ["img", "[data-outcome=useful] img", "[data-outcome=useful]", "[data-outcome=misleading]"]
        .filter(selector => group.querySelector(selector)).length;
    const [best, ...others] = all(".several").sort((a, b) => worth(b) - worth(a));
    const sections = all(".section").filter((node, n) => n && !node.querySelector("[data-metric='actor/entropy']"));
    const rest = all(".group:not(.several), #terms, dl, #sampling, #more, #curves + p");
    for (const node of [...others, ...sections, ...rest])
        node.remove();
    best.hidden = false;
    Math.ceil(document.body.getBoundingClientRect().height) - 30
}"""


def main(page, out):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        browser = Browser(shutil.which("chromium"), profile)
        try:
            browser.open(page.resolve(), size=(WIDTH, 4000))
            browser.send("Emulation.setScrollbarsHidden", hidden=True)
            browser.resize(WIDTH, browser.run(ARRANGE))
            browser.until("[...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.trace'))")
            browser.until("[...document.images].every(image => image.complete)")
            browser.screenshot(out)
        finally:
            browser.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
