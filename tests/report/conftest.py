# SPDX-License-Identifier: Apache-2.0
"""One browser for all the tests that need it."""

import os
import shutil

import pytest

from tests.report.browser import Browser


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert not chromium.seen("Runtime.exceptionThrown") and not chromium.seen("Log.entryAdded")
