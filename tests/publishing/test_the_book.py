"""The project's own book, as it is committed."""

import pytest
from tiny_books import PROJECT, cli

from browser import chromium, tab  # noqa: F401
from circuitbook import InputError
from circuitbook.publishing import load_recording, settings
from circuitbook.publishing.sources import Book
from circuitbook.publishing.sweeps import grids

RECORDINGS = {file.stem for file in (PROJECT / "book" / "results").glob("*.json")} - {
    "speed"
}  # `make bench`'s


@pytest.mark.parametrize("name", sorted(RECORDINGS))
def test_the_books_recordings_come_from_committed_code_and_keep_their_verdicts(name, monkeypatch):
    monkeypatch.chdir(PROJECT)
    recording = load_recording(name)
    assert int(recording.commit, 16)
    if "claims" in recording.tables:  # the aliasing studies hold only runs
        assert [claim.verdict for claim in recording.claims()] == recording.table("claims")[
            "verdict"
        ].tolist()


@pytest.mark.parametrize(
    "file", sorted((PROJECT / "book" / "params").glob("*.yml")), ids=lambda file: file.stem
)
def test_the_books_parameter_files_and_grids_fit_its_notebooks(file):
    book = Book(PROJECT)
    if not file.stem.endswith("_grid"):
        assert any(settings.for_book(book, str(file)).values())
        return
    # A grid does not name its notebook, but its own name starts with the notebook's part.
    part = [nb for name, nb in book.notebooks.items() if file.stem.startswith(f"{name.partition('/')[0]}_")]
    refusals = []
    for notebook in part:
        try:
            assert len(grids.read(book, notebook, str(file))) > 1
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) < len(part), refusals or "Name a grid PART_..._grid.yml."


def test_the_books_stored_outputs_belong_to_its_code():
    assert [reason for notebook in Book(PROJECT).contents if (reason := notebook.stale())] == []


def test_every_page_draws_its_maths_and_views_offline(tab, tmp_path):  # noqa: F811
    Book(PROJECT).copy_to(tmp_path)
    assert cli(tmp_path, "build", "--stored").status == 0
    views = 0
    for notebook in Book(PROJECT).contents:
        tab.open(tmp_path / "_build" / "html" / "notebooks" / f"{notebook.name}.html")
        tab.page.wait_for_selector("mjx-container svg")
        assert tab.page.locator("[data-mjx-error]").count() == 0
        for frame in tab.page.locator("iframe").all():
            frame.scroll_into_view_if_needed()
            frame.content_frame.locator("canvas, svg path").first.wait_for(state="attached")
            views += 1
    assert views >= 4
    assert [url for url in tab.requests if url.startswith("http")] == []
