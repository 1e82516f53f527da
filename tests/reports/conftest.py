import os

import pytest
from playwright.sync_api import sync_playwright

from agent_env.reports.building import report_run
from benchmarks.browser import find_chromium, launch
from tests.exports.samples import write_run


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the page's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some runs. No page may raise an error or ask for anything."""
    page, faults, file = browser.new_page(), [], tmp_path / "page.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(tmp_path.as_uri()) or faults.append(request.url))

    def opened(*runs, **options):
        runs = [write_run(tmp_path / f"run{n}", run) if isinstance(run, list) else run for n, run in enumerate(runs)]
        report_run(runs, html=file, **options)
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert faults == []
