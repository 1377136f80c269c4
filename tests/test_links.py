# SPDX-License-Identifier: Apache-2.0
"""Every relative link and anchor in the Markdown files leads somewhere."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
FOLDERS = ("docs", "recipe", "examples", "benchmarks", "tests")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them. A repeated heading gets -1, -2 and so on."""
    headings = (inline for opening, inline in pairwise(tokens(page)) if opening.type == "heading_open")
    titles = ("".join(child.content for child in heading.children) for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{n}" if n else slug for slug, count in counts.items() for n in range(count)}


def broken_links(page):
    broken = []
    for child in (child for token in tokens(page) for child in token.children or ()):
        link = urlsplit(child.attrGet("href") or child.attrGet("src") or "")
        target = page.parent / unquote(link.path) if link.path else page
        has_anchor = link.fragment and target.suffix == ".md"
        if not link.scheme and (not target.exists() or has_anchor and unquote(link.fragment) not in anchors(target)):
            broken.append(link.geturl())
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert broken_links(page) == []


def test_missing_file_image_and_anchor_are_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# verl's `main`\n\n[1](#verls-main) [2](a.md#gone) ![3](gone.png) [4](https://example.org) `[5](code.md)`\n\n"
        "| table |\n| --- |\n| [6](gone.md) |\n"
    )
    assert broken_links(page) == ["a.md#gone", "gone.png", "gone.md"]
