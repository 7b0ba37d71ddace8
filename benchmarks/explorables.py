"""The size of each explorable that the notebooks store, and the longest wait from a key press to its paint.

It goes through every control with Tab, and presses the arrows, Home, End and Space on each, on a screen of
390 px. The waits are Chromium's own (its Event Timing), which it reports in steps of 8 ms from 16 ms.
"""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from playwright.sync_api import Browser, sync_playwright

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
KEYS = ["ArrowRight", "ArrowUp", "End", "ArrowLeft", "ArrowDown", "Home", "End", "Space"]
MOST_CONTROLS = 40
WATCH = """() => {
  window.waits = [16];
  new PerformanceObserver((list) => waits.push(...list.getEntries().map((event) => event.duration)))
    .observe({ type: "event", durationThreshold: 16 });
}"""
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done, 20)))"


def explorables() -> Iterator[tuple[Path, str]]:
    for path in sorted(NOTEBOOKS.glob("*/*.ipynb")):
        for cell in nbformat.read(path, 4).cells:
            if "explorable" in cell.metadata.get("tags", []):
                shown = (output.get("data", {}).get("text/html", "") for output in cell.outputs)
                yield path, next(html for html in shown if "<iframe" in html)


def longest_wait(browser: Browser, document: str, slowdown: float) -> float:
    page = browser.new_page(viewport={"width": 390, "height": 844})
    page.set_content(document)
    page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
    page.evaluate(WATCH)
    for _ in range(MOST_CONTROLS):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement === document.body"):
            break
        for key in KEYS:
            page.keyboard.press(key)
            page.evaluate(PAINTED)
    longest = max(page.evaluate("waits"))
    page.close()
    return longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slowdown", type=float, default=4, help="of the processor, to stand in for a phone")
    slowdown = parser.parse_args().slowdown
    print(f"| explorable | KB | its notebook, KB | longest wait, ms | {slowdown:g} times slower |")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path, output in explorables():
            frame = BeautifulSoup(output, "html.parser").iframe
            sizes = [f"{size / 1000:,.0f}" for size in (len(output.encode()), path.stat().st_size)]
            waits = [f"{longest_wait(browser, frame['srcdoc'], rate):.0f}" for rate in (1, slowdown)]
            print("|", " | ".join([frame["title"], *sizes, *waits]), "|", flush=True)


if __name__ == "__main__":
    main()
