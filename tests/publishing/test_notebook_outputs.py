import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib import pyplot
from nbformat.v4 import new_output

from circuitbook import InputError
from circuitbook.book.comparison import difference
from circuitbook.book.tidying import tidy
from circuitbook.publishing import code, keep, record, show_figure, show_table, tables
from circuitbook.publishing.markup import markdown_parser
from circuitbook.publishing.outputs import EXPORT_VARIABLE, recorded
from circuitbook.views.embedding import View


@pytest.fixture
def shown(monkeypatch):
    outputs = []

    def display(data, raw, metadata):
        outputs.append(new_output("display_data", data, metadata=metadata or {}))

    monkeypatch.setattr("IPython.display.display", display)
    return outputs


def cells(frame, digits=2):
    rows = BeautifulSoup(tables.to_html(frame, digits), "html.parser").select("tr")
    return [[cell.text for cell in row.select("th, td")] for row in rows]


def printed(text, stream="stdout"):
    return new_output("stream", name=stream, text=text)


def test_a_live_notebook_shows_a_figure_once_and_writes_nothing(shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figure = pyplot.figure(figsize=(1, 1))
    show_figure(figure, "f", caption="About `x` and <v>", alt='A "line"')
    (page,) = [BeautifulSoup(output.data["text/html"], "html.parser") for output in shown]
    assert (page.img["alt"], page.figcaption.text) == ('A "line"', "About x and <v>")
    assert not pyplot.fignum_exists(figure.number)
    assert not list(tmp_path.iterdir())


def test_cells_are_shown_as_typed_and_numbers_are_rounded():
    frame = pd.DataFrame({"<t>": [" Mary", "<q>", "007"], "x": [1 / 3, -1e-9, np.nan], "n": [1, 2, 3]})
    assert cells(frame) == [
        ["<t>", "x", "n"],
        ["␣Mary", "0.33", "1"],
        ["<q>", "0.00", "2"],
        ["007", "–", "3"],
    ]


def test_the_index_shows_only_where_it_means_something():
    frame = pd.DataFrame({"layer": [7, 3], "x": [2, 1]})
    assert cells(frame.sort_values("x"))[1] == ["3", "1"]
    assert cells(frame.set_index("layer"))[:2] == [["layer", "x"], ["7", "2"]]
    assert cells(frame.set_axis(["a", "b"]))[1] == ["a", "7", "2"]
    assert cells(frame.groupby("layer").agg(["min"]))[0] == ["layer", "x min"]


def test_an_exported_table_keeps_every_digit_and_holds_no_formula():
    frame = pd.DataFrame({"=h": ["=1", "+a", "-a", "@a", " é"], "x": [-1 / 3] * 5})
    rows = list(csv.reader(io.StringIO(tables.to_csv(frame).decode("utf-8-sig"))))
    assert [row[0] for row in rows] == ["'=h", "'=1", "'+a", "'-a", "'@a", " é"]
    assert float(rows[1][1]) == -1 / 3


@pytest.mark.parametrize("text", ["a`b", "`", "``a`", "<b>*x*</b>", "$1 and $2", "[a](b)", "a\\"])
def test_quoted_text_stays_text(text):
    page = BeautifulSoup(markdown_parser(allow_html=True).render(f"See {code(text)}."), "html.parser")
    assert (page.code.text, page.p.text) == (text, f"See {text}.")


def test_quoted_white_space_can_be_seen():
    assert code(" a b\n\n# c") == "`␣a b\\n\\n# c`"


def test_recorded_values_become_plain_json(shown):
    import torch

    record(a=np.float32(0.5), b=torch.tensor(3), c=np.bool_(True), d=torch.tensor(torch.inf), e="x", f=None)
    assert repr(dict(recorded(shown[0]))) == repr(
        {"a": 0.5, "b": 3, "c": True, "d": None, "e": "x", "f": None}
    )


@pytest.mark.parametrize("values", [{"x": [1]}, {"x": np.zeros(2)}, {"format_version": 2}])
def test_what_a_flat_map_cannot_hold_is_refused(values):
    with pytest.raises(InputError, match=next(iter(values))):
        record(**values)


def test_no_export_replaces_another_or_leaves_its_folder(shown, tmp_path, monkeypatch):
    monkeypatch.setenv(EXPORT_VARIABLE, str(tmp_path))
    frame = pd.DataFrame({"x": [1]})
    show_table(frame, "t", caption="")
    with pytest.raises(InputError, match="twice"):
        show_table(frame, "t", caption="")
    with pytest.raises(InputError, match="Cannot name a file"):
        show_table(frame, "../t", caption="")
    with pytest.raises(InputError, match="name of its own"):
        keep(frame, "results.json")


def test_warnings_lose_their_paths_and_progress_bars_vanish():
    outputs = [
        printed(
            "/srv/a b/k.py:3: InputWarning: one\nmore\n  f(x)\nC:\\u\\m.py:9: UserWarning: two\n", "stderr"
        ),
        printed("\r 50%|██   | 1/2 [00:01<00:01]\r100%|████| 2/2 [00:02<00:00]\n", "stderr"),
        printed("read /srv/book/"),
        printed("a.csv\n"),
    ]
    texts = [output.text.replace("\\", "/") for output in tidy(outputs, Path("/srv/book"))]
    assert texts == ["InputWarning: one\nmore\nUserWarning: two\n", "read <book>/a.csv\n"]


@pytest.mark.parametrize(
    ("stored", "rerun", "agree"),
    [
        ("0.499", "0.500", True),
        ("[-0.001,0]", "[0.0,0.001]", True),
        ("error 3.1e-07", "error 2.4e-06", True),
        ("3.14159274", "3.14159301", True),
        ("149,285 edges", "149,281 edges", True),
        ("<Axes at 0x7f3a>", "<Axes at 0x10b2>", True),
        ("149,285 edges", "149,385 edges", False),
        ("3,221 edges", "3,222 edges", False),
        ("0.499", "0.502", False),
        ("0.25", "-0.25", False),
        ("2000 edges", "2001 edges", False),
        ("a9.h9", "a9.h8", False),
        ("1.0 yes", "1.0 no", False),
        ("1.0", "1.0 2.0", False),
    ],
)
def test_only_rounding_may_differ_in_a_rerun(stored, rerun, agree):
    assert (difference([printed(stored)], [printed(rerun)]) is None) == agree


@pytest.mark.parametrize(
    ("rerun", "agree"),
    [("reproduced: -7.5 of 1,200", True), ("differs: 0.3 of 900", False), ("reproduced: 0.3 of ", False)],
)
def test_comparing_words_only_still_finds_a_changed_verdict_or_a_lost_number(rerun, agree):
    found = difference([printed("reproduced: 0.3 of 900")], [printed(rerun)], words_only=True)
    assert (found is None) == agree


def test_a_figure_may_differ_in_its_pixels_and_width_but_not_in_its_caption(shown):
    for width, caption in [(4, "Rises."), (4.2, "Rises."), (4, "Falls.")]:
        show_figure(pyplot.subplots(figsize=(width, 2))[0], "line", caption=caption, alt="A line.")
    assert difference(shown[:1], shown[1:2]) is None
    assert "Falls." in difference(shown[:1], shown[2:])


def test_recorded_values_are_compared_too(shown):
    for x in (0.5, 0.500001, 0.6):
        record(x=x)
    assert difference(shown[:1], shown[1:2]) is None
    assert "x = 6.0" in difference(shown[:1], shown[2:])


def test_edges_that_nearly_tie_may_swap_in_a_view_but_not_change():
    def drawn(**scores):
        names = sorted(scores, key=scores.get)
        edges = {"name": names, "score": sorted(scores.values()), "source": [0, 1], "target": [2, 2]}
        view = View(
            "a circuit", None, {"nodes": [{"name": n} for n in [*names, "<end>"]], "edges": edges}, ()
        )
        return [new_output("display_data", {"text/html": view._repr_html_()})]

    assert difference(drawn(a=0.3001, b=0.3002), drawn(a=0.3002, b=0.3001)) is None
    assert difference(drawn(a=0.3001, b=0.4002), drawn(a=0.4002, b=0.3001))
    assert difference(drawn(a=0.3001, b=0.3002), drawn(a=0.3001, c=0.3002))
