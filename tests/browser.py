"""A headless browser for tests. Import `chromium` beside the others: `from browser import chromium, tab`.

A process has one browser, and one tab of each kind, since a new one costs more than most tests do.
"""

import asyncio
import shutil
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pytest

PROGRAMS = (
    "chromium-headless-shell",  # the quickest, since it draws no window around the page
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
)
FEATURES_OFF = [
    # With each of these, a window or a page starts a process of its own.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    *("RenderDocument", "ProactivelySwapBrowsingInstance"),
    # This list replaces Playwright's, where these keep the browser off the network and its timing steady.
    *("AimEnabled", "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "LensOverlay", "MediaRouter"),
    *("NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch", "Translate"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "PaintHolding"),
]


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
def chromium(pytestconfig):
    browser, loop = _launched(pytestconfig)
    # While Playwright is used it owns the thread's event loop, which tests in other modules need.
    asyncio._set_running_loop(loop)
    yield browser
    asyncio._set_running_loop(None)


@pytest.fixture
def tab(chromium):
    """A blank tab that can open files and nothing else."""
    yield from _lent(_tab(chromium, mobile=False), {"width": 780, "height": 1200})


@pytest.fixture
def phone(chromium):
    """The same on a screen of 390 px that takes taps."""
    yield from _lent(_tab(chromium, mobile=True), {"width": 390, "height": 844})


@cache
def _launched(config):
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    playwright = api.sync_playwright().start()
    candidates = [*map(shutil.which, PROGRAMS), playwright.chromium.executable_path]
    program = next((path for path in candidates if path and Path(path).exists()), None)
    if program is None:
        playwright.stop()
        pytest.skip("no browser: install Chromium, or run `playwright install chromium`")
    loop = asyncio.get_running_loop()
    config.add_cleanup(playwright.stop)
    config.add_cleanup(lambda: asyncio._set_running_loop(loop))  # which runs first
    options = ["--disable-gpu", "--disable-gpu-rasterization", f"--disable-features={','.join(FEATURES_OFF)}"]
    return playwright.chromium.launch(executable_path=program, args=options), loop


@cache
def _tab(chromium, mobile):
    context = chromium.new_context(has_touch=mobile, is_mobile=mobile)
    context.set_default_timeout(20_000)
    opened = Tab(context.new_page())

    def block(route):
        opened.requests.append(route.request.url)
        route.abort()

    context.route(lambda url: url.startswith(("http:", "https:")), block)
    opened.page.on("pageerror", lambda error: opened.errors.append(str(error)))
    return opened


def _lent(tab, screen):
    page = tab.page
    page.set_viewport_size(screen)
    page.emulate_media(color_scheme="light")
    tab.errors.clear()
    tab.requests.clear()
    yield tab
    page.goto("about:blank")
    page.unroute_all()
    page.mouse.move(-1, -1)  # or it would hover over the next test's page
    page.mouse.up()
