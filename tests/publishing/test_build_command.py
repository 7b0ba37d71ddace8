import re

import pytest
from tiny_books import SHOWCASE, assert_shows_everything, cli, make_book, snapshot, write, write_notebook

from browser import chromium, tab  # noqa: F401
from circuitbook.book import cache, inputs, site
from circuitbook.book.sources import Book


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = make_book(tmp_path_factory.mktemp("book"), *SHOWCASE)
    write_notebook(root, "part/draft", "raise RuntimeError('not in the contents')")
    write(root / "book/params/small.yml", "all:\n  n: 3\n")
    before = snapshot(root / "notebooks")
    outcome = cli(root / "book", "build", "--params", "small")
    assert outcome.status == 0, outcome.err
    assert snapshot(root / "notebooks") == before
    return root


def test_the_site_opens_on_the_front_page(root):
    assert "book/index.html" in (root / "_build/html/index.html").read_text("utf-8")


def test_a_warning_fails_the_next_build_and_leaves_the_site(root):
    before = snapshot(root / "_build/html")
    write(root / "book/index.md", "# Front page\n\n[Gone](gone.md)\n\n{doc}`../notebooks/part/gone`\n")
    outcome = cli(root, "build", "--params", "small")
    assert outcome.status == 1
    assert "part/demo: unchanged" in outcome.err
    assert re.search(r"^book.index\.md:3: WARNING", outcome.err, re.M) and "Traceback" not in outcome.err
    assert "unknown document: '../notebooks/part/gone'" in outcome.err
    assert snapshot(root / "_build/html") == before


def test_a_stored_build_runs_nothing(tmp_path, monkeypatch):
    make_book(tmp_path, "raise RuntimeError")
    monkeypatch.setattr(site, "_render", lambda source: source)
    outcome = cli(tmp_path, "build", "--stored")
    assert outcome.status == 0
    assert "part/demo has no stored run" in outcome.err


def test_another_projects_site_is_not_replaced(tmp_path):
    make_book(tmp_path)
    page = write(tmp_path / "_build/html/index.html", "theirs")
    assert cli(tmp_path, "build").status == 2
    assert page.read_text("utf-8") == "theirs"


def test_a_notebook_runs_again_only_if_its_results_could_differ(tmp_path, monkeypatch):
    runs = []

    def execute(book, notebook, values, **_):
        runs.append(values)
        return cache.read_notebook(notebook.path)

    def ran(**values):
        book, before = Book(tmp_path), len(runs)
        page = cache.executed(book, book.notebook("part/demo"), values, tmp_path / "_build")
        assert page.cells[0].source == cache.read_notebook(book.contents[0].path).cells[0].source
        return len(runs) > before

    monkeypatch.chdir(make_book(tmp_path, "x = 1"))
    monkeypatch.setattr(cache, "execute", execute)
    monkeypatch.setattr(inputs, "PACKAGE", write(tmp_path / "lib/a.py", "").parent)
    assert [ran(), ran(), ran(n=4), ran(n=5), ran(), ran(n=5)] == [True, False, False, True, False, False]
    write_notebook(tmp_path, "part/demo", "x = 1", prose="New prose.")
    assert not ran()
    write_notebook(tmp_path, "part/demo", "x = 2")
    assert ran()
    write(tmp_path / "lib/a.py", "changed")
    assert ran()
    for content, again in [("a", True), ("a", False), ("b", True)]:
        write(tmp_path / "mine.csv", content)
        assert ran(prompts="mine.csv") == again
    for recording, again in [("big", True), ("big_part", True), ("bigger", False)]:
        ran(prompts="big")
        write(tmp_path / f"book/results/{recording}.json", "{}")
        assert ran(prompts="big") == again
    assert len(list((tmp_path / "_build/runs/part/demo").iterdir())) == cache.KEPT_RUNS


def test_the_page_works_offline(root, tab):  # noqa: F811
    assert_shows_everything(tab, root / "_build/html/notebooks/part/demo.html")
