"""What holds for all six explorables, as their notebooks store them. Each has a file for its numbers."""

import nbformat
import pytest
from explorable_pages import NOTEBOOKS, WITH_EXPLORABLES, stored_output
from nbformat import v4

from browser import chromium, phone  # noqa: F401
from circuitbook.book import runs

# ruff: noqa: F811

pytestmark = pytest.mark.parametrize("notebook", WITH_EXPLORABLES)

SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
  .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.data?.trim()))
  .map((each) => parseFloat(getComputedStyle(each).fontSize) * (each.getScreenCTM ? Math.hypot(
    each.getScreenCTM().a, each.getScreenCTM().b) : 1)))"""
INK_AND_PAPER = """() => [getComputedStyle(document.body).color,
  getComputedStyle(document.documentElement).backgroundColor].map((rgb) => +rgb.match(/\\d+/)[0])"""


def test_it_is_small_and_a_finding_follows_it(notebook):
    path = NOTEBOOKS / f"{notebook}.ipynb"
    assert len(stored_output(notebook).encode()) <= 1_000_000
    assert path.stat().st_size <= 1_500_000
    cells = nbformat.read(path, 4).cells
    at = next(i for i, cell in enumerate(cells) if "explorable" in cell.metadata.get("tags", []))
    assert any("page.finding(" in cell.source for cell in cells[at : at + 3])


def test_it_works_offline_in_a_report_on_a_phone(notebook, phone, tmp_path):
    output = v4.new_output("display_data", {"text/html": stored_output(notebook)})
    shown_alone = v4.new_notebook(cells=[v4.new_code_cell(outputs=[output])])
    (tmp_path / "page.html").write_text(runs.render(shown_alone, notebook), "utf-8")
    (tmp_path / "other.html").write_text("Another page")
    page = phone.open(tmp_path / "page.html")
    frame = page.frames[1]
    assert frame.inner_text(".try").startswith("Try this. ")
    assert page.locator(".circuitbook-view > p").is_hidden()
    assert frame.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
    assert frame.evaluate(SMALLEST_TEXT) >= 11

    ink, paper = frame.evaluate(INK_AND_PAPER)
    page.locator("html").evaluate("root => root.dataset.theme = 'dark'")
    frame.wait_for_selector("html[data-theme=dark]")
    dark_ink, dark_paper = frame.evaluate(INK_AND_PAPER)
    assert ink < 128 < paper and dark_paper < 128 < dark_ink

    def controls():
        values = "all => all.map((each) => [each.value, each.checked])"
        return page.frames[1].eval_on_selector_all("input, select, textarea", values)

    shown, set_to = frame.inner_text("main"), controls()
    frame.locator(".try").click()
    page.keyboard.press("Tab")
    for key in ("ArrowDown", "ArrowUp", "Space"):
        if frame.inner_text("main") == shown:
            page.keyboard.press(key)
    assert frame.inner_text("main") != shown
    phone.open(tmp_path / "other.html").go_back()
    assert (controls(), page.frames[1].inner_text("main")) == (set_to, shown)
    assert phone.errors == phone.requests == []
