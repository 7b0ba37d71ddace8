"""The whole book in a browser. Set CIRCUITBOOK_SITE to a built site to check that one, and build none."""

import base64
import io
import os
import re
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from inspection import LARGEST_PAGE, defects, pages
from PIL import Image
from tiny_books import PROJECT, cli, write

from browser import chromium, tab  # noqa: F401
from circuitbook.book.runs import mathjax
from circuitbook.book.sources import Book

# ruff: noqa: F811


def image(*colours):
    picture = Image.new("RGB", (2, 1))
    picture.putdata(colours)
    picture.save(png := io.BytesIO(), "png")
    return f'<figure><img src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"></figure>'


def test_each_defect_is_found_and_a_sound_page_has_none(chromium, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:  # the other host; no request gets as far
        elsewhere = f"http://127.0.0.1:{server.getsockname()[1]}/style.css"
        maths = '<script src="mathjax.js"></script>'
        spoilt = [
            ("broken link", '<a href="gone.html">x</a>'),
            ("broken anchor", '<a href="sound.html#gone">x</a>'),
            ("another host", f'<link rel="stylesheet" href="{elsewhere}">'),
            ("missing file", '<script src="gone.js"></script>'),
            ("script error", "<script>gone()</script>"),
            ("empty figure", image((9, 9, 9), (9, 9, 9))),
            ("empty figure", "<figure><figcaption>Of nothing.</figcaption></figure>"),
            ("empty view", '<iframe srcdoc="<main></main>"></iframe>'),
            ("equation not rendered", r'<span class="math">\(x\)</span>'),
            ("equation not rendered", r"<p>So $x_t$ is.</p>"),
            ("equation not rendered", rf'{maths}<span class="math">\(\gone\)</span>'),
            ("scrolls sideways", f"<pre>{'wide ' * 50}</pre>"),
            ("too large", f"<!--{'x' * LARGEST_PAGE}-->"),
        ]
        sound = (
            rf'{maths}<a id="here" href="sound.html#here">x</a><span class="math">\(x_t\)</span>'
            f'{image((0, 0, 0), (9, 9, 9))}<iframe srcdoc="<canvas></canvas>"></iframe>'
        )
        shutil.copy(mathjax(), tmp_path / "mathjax.js")
        for name, body in [("sound", sound), *((n, body) for n, (_, body) in enumerate(spoilt))]:
            write(tmp_path / f"{name}.html", f"<!doctype html><article>{body}</article>")
        found = {(page, kind) for page, kind, _ in defects(chromium, tmp_path, patience=0)}
    assert found == {(f"{number}.html", kind) for number, (kind, _) in enumerate(spoilt)}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if given := os.environ.get("CIRCUITBOOK_SITE"):
        return Path(given).resolve()
    Book(PROJECT).copy_to(root := tmp_path_factory.mktemp("book"))
    outcome = cli(root, "build", "--stored")
    assert outcome.status == 0, outcome.err
    return root / "_build" / "html"


def test_no_page_of_the_book_has_a_defect(chromium, site):
    assert {site / f"{notebook.page}.html" for notebook in Book(PROJECT).contents} < set(pages(site))
    found = defects(chromium, site)
    assert not found, "\n".join(map(": ".join, found))


@pytest.mark.parametrize("words", ["gradient", "faithfulness", "stability"])
def test_search_excerpts_are_prose(tab, site, words):
    # A browser fetches no excerpts from a folder, so the site gets an address that never leaves the test.
    tab.page.route(
        "http://book.test/**", lambda route: route.fulfill(path=site / urlsplit(route.request.url).path[1:])
    )
    tab.page.goto(f"http://book.test/search.html?q={words}")
    tab.page.wait_for_function("document.querySelectorAll('.context').length >= 5")
    excerpts = tab.page.locator(".context").all_inner_texts()
    assert any(words in excerpt for excerpt in excerpts)
    assert [
        each for each in excerpts if re.search(r"\\[a-z(]|page\.\w+\(|\bdef \w+\(|Show the code", each)
    ] == []
