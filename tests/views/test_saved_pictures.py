import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from drawn_circuits import DrawnCircuit, crowded
from PIL import Image

import circuitbook as cb
from browser import chromium, tab  # noqa: F401
from circuitbook import InputError, views
from circuitbook.circuits.origin import Origin
from circuitbook.errors import InputWarning

# ruff: noqa: F811

STORED = Path(__file__).parents[1] / "stored" / "v1"
CIRCUIT = DrawnCircuit(
    {
        "a9.h9->logits@end": 3.0,
        "m11->logits@end": -2.0,
        "a9.h9<k>@first=>end": 1.5,
        "a9.h9<v>@first=>end": 1.4,
        "a9.h9<q>@first=>end": 1.3,
        "m0->a9.h9<v>@first": 1.2,
        "input->m0@first": 0.01,
    },
    ("first", "unused", "end"),
)
AWKWARD = ("<b>&amp;", "\"a\" & 'b'", "Ωμέγα", "имя")
needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")


def consensus(tau):
    circuit = cb.load_circuit(STORED / "circuit.json")
    return views.consensus(cb.consensus([circuit, circuit, circuit.complement()]), edges=30, tau=tau)


VIEWS = {
    "spans": lambda: views.circuit(CIRCUIT, edges=6),
    "no spans": lambda: views.circuit(crowded(150, None)),
    "many spans": lambda: views.circuit(crowded(300, tuple(f"span {n}" for n in range(30))), edges=300),
    "long text": lambda: views.circuit(crowded(60, ("W" * 300, "b")), title="A long title. " * 20),
    "graph": lambda: views.graph(cb.load_graph(STORED / "graph.json"), edges=20),
    "consensus": lambda: consensus(0.5),
}


def drawn(view):
    return ElementTree.fromstring(view.picture())


def named(root, kind):
    return {each.get("data-name"): each for each in root.iterfind(f".//*[@class='{kind}']")}


def pdf_text(path):
    return subprocess.check_output(["pdftotext", "-raw", "-enc", "UTF-8", path, "-"], encoding="utf-8")


@pytest.mark.parametrize("name", VIEWS)
def test_a_picture_holds_what_the_view_shows_at_first_and_no_text_collides(name, tab, tmp_path):
    view = VIEWS[name]()
    shown = []
    for file in ("view.html", "view.svg"):
        page = tab.open(view.save(tmp_path / file))
        shown.append(
            page.eval_on_selector_all(".edge, .node", "all => all.map(it => it.dataset.name).sort()")
        )
    assert shown[0] == shown[1] != []

    script = "all => all.map(it => it.getBoundingClientRect().toJSON()).filter(box => box.width)"
    whole, *texts = page.eval_on_selector_all("svg, text", script)
    for text in texts:
        assert 0 <= text["left"] < text["right"] <= whole["right"]
        assert 0 <= text["top"] < text["bottom"] <= whole["bottom"]
    for a, b in combinations(texts, 2):
        assert (
            max(a["left"] - b["right"], b["left"] - a["right"], a["y"] - b["bottom"], b["y"] - a["bottom"])
            > -1
        )


def test_strokes_show_size_sign_and_channel_and_the_legend_explains_them():
    root = drawn(views.circuit(CIRCUIT))
    edges = named(root, "edge")
    strong, weak = edges["a9.h9->logits@end"], edges["m11->logits@end"]
    assert float(strong.get("stroke-width")) > float(weak.get("stroke-width"))
    assert (strong.get("stroke"), weak.get("stroke")) == (views.HELPS, views.HURTS)
    query, key, value = (edges[f"a9.h9<{channel}>@first=>end"] for channel in "qkv")
    assert float(query.get("stroke-dasharray").split()[0]) < 1 < float(key.get("stroke-dasharray").split()[0])
    assert value.get("stroke-dasharray") is None
    assert key.get("d") != value.get("d")
    assert {"helps the metric", "hurts it", "query", "key", "value", "score ±3", "MLP"} <= {*root.itertext()}


def test_scores_that_are_unsigned_or_missing_are_not_overstated():
    origin = Origin.model_construct(method="fingerprint", variant=None)
    assert "score 2" in drawn(views.circuit(DrawnCircuit({"m0->logits": 2.0}, origin=origin))).itertext()
    unscored = DrawnCircuit({"input->m0": math.nan, "m0->logits": math.nan})
    text = "|".join(drawn(views.circuit(unscored, edges=1)).itertext())
    assert "no score" in text and "The first 1 of 2 edges" in text and "±" not in text


def test_an_edge_goes_round_a_node_in_its_way():
    root = drawn(views.circuit(DrawnCircuit({"input->m0": 1.0, "m0->m1": 1.0, "input->m1": 1.0})))
    points = named(root, "edge")["input->m1"].get("d")[1:].replace("C", " ").split()
    xs = [float(point.partition(",")[0]) for point in points]
    middle = np.dot(xs, [1, 3, 3, 1]) / 8
    assert abs(middle - xs[0]) > float(named(root, "node")["m0"][0].get("width")) / 2


@pytest.mark.parametrize(
    ("make", "edges", "caption"),
    [
        (lambda: views.circuit(DrawnCircuit({})), 0, "This circuit has no edges."),
        (lambda: consensus(1), 0, "τ = 1.00: 0 edges"),
        (lambda: views.circuit(crowded(50_000, tuple("abcd"))), 100, "The strongest 100 of 50,000 edges."),
    ],
)
def test_no_edges_and_very_many(make, edges, caption, tmp_path):
    view = make()
    root = ElementTree.parse(view.save(tmp_path / "view.svg")).getroot()
    assert len(named(root, "edge")) == edges
    assert caption in "".join(root.itertext())
    assert view.save(tmp_path / "view.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(view.save(tmp_path / "view.PNG")) as image:
        assert image.format == "PNG" and image.width > 2500
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_text_stays_text_in_svg():
    spans = (*AWKWARD, "名前")
    root = drawn(views.circuit(crowded(20, spans), title="</svg>\x07"))
    assert {*spans, "</svg>\ufffd"} <= {*root.itertext()}


@needs_poppler
def test_text_stays_text_in_pdf_with_no_system_fonts(tmp_path):
    spans = (*AWKWARD, "⏎␣")
    (tmp_path / "fonts.conf").write_text(f"<fontconfig><dir>{tmp_path}</dir></fontconfig>")
    code = (
        "import sys; from drawn_circuits import crowded; from circuitbook import views;"
        f"views.circuit(crowded(20, {spans!a})).save(sys.argv[1])"
    )
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "view.pdf"],
        cwd=Path(__file__).parent,
        env=os.environ | {"FONTCONFIG_FILE": str(tmp_path / "fonts.conf")},
        check=True,
    )
    text = pdf_text(tmp_path / "view.pdf")
    assert [label for label in (*spans, "attn", "helps the metric") if label not in text] == []


@needs_poppler
def test_letters_that_no_font_has_are_named_and_spoil_no_others(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [__file__])  # an unreadable font
    with pytest.warns(InputWarning, match="the letters '名'.*Install a font"):
        path = views.circuit(CIRCUIT, title="Names 名").save(tmp_path / "view.pdf")
    assert "Names" in pdf_text(path)


@pytest.mark.parametrize("name", ["view.html", "view.HTM", "view", "head_9.6", "a9.h9"])
def test_html_names_and_names_with_no_suffix_get_html(name, tmp_path):
    view = views.circuit(CIRCUIT)
    for each in (view, replace(view, picture=None)):
        assert each.save(str(tmp_path / name)) == tmp_path / name
        assert (tmp_path / name).read_text("utf-8").startswith("<!doctype html>")


@pytest.mark.parametrize("suffix", [".jpg", ".docx", ".eps"])
def test_an_unknown_suffix_is_refused(suffix, tmp_path):
    with pytest.raises(InputError, match=rf"as \{suffix}\. End the name in \.svg, \.pdf, \.png or \.html"):
        views.circuit(CIRCUIT).save(tmp_path / "new" / f"view{suffix}")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", [".svg", ".pdf", ".png", ".jpg"])
def test_a_view_with_no_picture_is_refused(suffix, tmp_path):
    with pytest.raises(InputError, match=r"interactive only\. End the name in \.html"):
        replace(views.circuit(CIRCUIT), picture=None).save(tmp_path / "new" / f"view{suffix}")
    assert list(tmp_path.iterdir()) == []
