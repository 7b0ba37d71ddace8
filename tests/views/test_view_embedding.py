import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from drawn_circuits import crowded

from browser import chromium, tab  # noqa: F401
from circuitbook import InputError, views
from circuitbook.views.embedding import inline_static, static_files

# ruff: noqa: F811

# As the first release stored it. It loads ../../_static/circuitsvis.js.
OLD_OUTPUT = (Path(__file__).parents[1] / "stored" / "v1" / "attention_output.html").read_text("utf-8")


def attention():
    return views.attention(["it's", '"<b>"'], np.eye(2), title="a & b")


def open_output(tab, site, output):
    page = site / "notebooks" / "part" / "page.html"
    page.parent.mkdir(parents=True)
    page.write_text(f"<!doctype html>{output}", "utf-8")
    return tab.open(page)


def assert_draws(tab):
    tab.page.frames[1].locator("canvas").last.wait_for()
    assert tab.page.get_by_text("Run this cell").is_hidden()
    assert (tab.errors, tab.requests) == ([], [])


def test_a_stored_attention_view_needs_no_static_folder(tab, tmp_path):
    output = attention()._repr_html_()
    assert len(output) < 40_000
    page = open_output(tab, tmp_path, output)
    assert_draws(tab)
    page.wait_for_function("document.querySelector('iframe').offsetHeight > 200")


def test_an_old_output_shows_a_note_until_the_static_files_are_there(tab, tmp_path):
    page = open_output(tab, tmp_path, OLD_OUTPUT)
    assert page.get_by_text("Run this cell").is_visible()
    (tmp_path / "_static").mkdir()
    for name, source in static_files().items():
        shutil.copy(source, tmp_path / "_static" / name)
    page.reload()
    assert_draws(tab)


def test_an_old_output_needs_no_static_folder_once_it_is_inlined(tab, tmp_path):
    rewritten = str(BeautifulSoup(OLD_OUTPUT, "html.parser"))  # as nbconvert does
    open_output(tab, tmp_path, inline_static(rewritten))
    assert_draws(tab)


def test_a_view_holds_a_copy_of_its_libraries(tmp_path):
    view = replace(attention(), libraries=tuple(static_files()))
    script = static_files()["circuitsvis.js"].read_text("utf-8")
    assert script[:200] in view.save(tmp_path / "view.html").read_text("utf-8")
    assert len(view._repr_html_()) > len(script)


def test_inlining_leaves_everything_else_alone():
    page = '<script src="_static/circuitsvis.js"></script><iframe srcdoc="<p>&quot;"></iframe>'
    assert inline_static(page) == page


def test_output_is_the_same_each_time():
    first, second = (views.circuit(crowded(50, ("a", "b"))) for _ in range(2))
    assert first._repr_html_() == second._repr_html_()
    assert repr(first) == "View(circuit of 50 edges)"


def test_saving_to_an_impossible_path_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        attention().save(tmp_path / "file" / "view.html")


def test_views_import_nothing_heavy():
    code = (
        "import sys; from circuitbook.views.embedding import static_files; static_files();"
        "print(sorted({'torch', 'matplotlib', 'circuitsvis'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
