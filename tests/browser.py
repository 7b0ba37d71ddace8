"""A headless browser for tests. Import `chromium` beside the others: `from browser import chromium, tab`."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")


@dataclass
class Tab:
    """A Playwright page, with what it has done wrong so far."""

    page: Any
    errors: list[str] = field(default_factory=list)  # uncaught script errors, in any frame
    requests: list[str] = field(default_factory=list)  # addresses that it tried to reach; all are blocked

    def open(self, path):
        self.page.goto(Path(path).resolve().as_uri())
        return self.page


@pytest.fixture(scope="module")
def chromium():
    # One a module: while Playwright runs it owns the thread's event loop, which notebook tests need.
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    with api.sync_playwright() as playwright:
        candidates = [*map(shutil.which, PROGRAMS), playwright.chromium.executable_path]
        program = next((path for path in candidates if path and Path(path).exists()), None)
        if program is None:
            pytest.skip("no browser: install Chromium, or run `playwright install chromium`")
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    """A fresh tab that can open files and nothing else."""
    yield from _tab(chromium, viewport={"width": 780, "height": 1200})


@pytest.fixture
def phone(chromium):
    """The same on a screen of 390 px that takes taps."""
    yield from _tab(chromium, viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)


def _tab(chromium, **screen):
    context = chromium.new_context(**screen, color_scheme="light")
    context.set_default_timeout(20_000)
    opened = Tab(context.new_page())

    def block(route):
        opened.requests.append(route.request.url)
        route.abort()

    context.route(lambda url: url.startswith(("http:", "https:")), block)
    opened.page.on("pageerror", lambda error: opened.errors.append(str(error)))
    yield opened
    context.close()
