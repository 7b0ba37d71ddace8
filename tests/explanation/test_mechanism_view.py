"""The mechanism view in a browser, its saved pictures, and an explanation in a notebook."""

from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import explained
import pandas as pd
import pytest
from PIL import Image

import circuitbook as cb
from browser import chromium, tab  # noqa: F401
from circuitbook.explanation.explanation import read_explanation
from engine import tiny

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore::circuitbook.InputWarning")
STORED = Path(__file__).parents[1] / "stored" / "v1" / "explanation.json"
MEASURE = """svg => {
  const edges = (each) => ["left", "top", "right", "bottom"].map((to) => each.getBoundingClientRect()[to]);
  return {
    whole: edges(svg),
    size: svg.getScreenCTM().a * svg.getAttribute("font-size"),
    boxes: [...svg.querySelectorAll("[data-name]")].map((box) => [...box.children].map(edges)),
    texts: [...svg.querySelectorAll("text")].filter((each) => each.textContent).map(edges),
  };
}"""
OPEN_EACH = """svg => [...svg.querySelectorAll("[data-name]")].map((box) => {
  box.dispatchEvent(new Event("click"));
  const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
  return [box.dataset.name, ...texts("aside p"), texts("td:first-child")];
})"""


@cache
def crowded():
    """Twenty spans, and fourteen groups of the user's with long names."""
    model = tiny.model("gpt2")
    clean = " ".join(f"w{index % tiny.WORDS}" for index in range(20))
    row = {"clean": clean, "corrupted": clean.replace("w", "t"), "answer": " w1", "distractor": " w2"}
    task = cb.load_task(pd.DataFrame([row]), model)
    places = zip(["a1.h0", "m0", "a0.h1"] * 5, task.spans[:5:-1], strict=False)
    groups = {f"{'W' * 30} and more words {span}": [f"{node}@{span}"] for node, span in places}
    circuit = cb.Circuit.from_nodes(model, task, [node for (node,) in groups.values()])
    return cb.explain(model, task, circuit, groups=groups)


EXPLANATIONS = {"GPT-2": lambda: read_explanation(STORED), "awkward": explained.awkward, "crowded": crowded}


def overlap(a, b, slack=0.5):
    return all(min(a[side + 2], b[side + 2]) - max(a[side], b[side]) > slack for side in (0, 1))


def within(inner, outer):
    return all(outer[side] - 1 <= inner[side] and inner[side + 2] <= outer[side + 2] + 1 for side in (0, 1))


@pytest.mark.parametrize("name", EXPLANATIONS)
def test_on_a_phone_all_is_legible_and_each_box_opens_its_own_group(name, tab, tmp_path):
    explanation = EXPLANATIONS[name]()
    explained.check_sound(explanation, tmp_path)
    tab.page.set_viewport_size({"width": 390, "height": 800})
    page = tab.open(cb.views.mechanism(explanation, title="<b>A title").save(tmp_path / "view.html"))
    drawn, main = (
        page.locator("svg").evaluate(MEASURE),
        [each for each in explanation.measured.groups if each.main],
    )
    assert len(drawn["boxes"]) == len(main) >= 3
    assert drawn["size"] >= 11
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert not any(overlap(a[0], b[0]) for a, b in combinations(drawn["boxes"], 2))
    assert not any(overlap(a, b, slack=2) for a, b in combinations(drawn["texts"], 2))
    assert all(within(part, box[0]) for box in drawn["boxes"] for part in box)
    assert all(within(each, drawn["whole"]) for each in drawn["texts"] + [box[0] for box in drawn["boxes"]])

    frame = explanation.to_frame()
    for group, (name, paragraph, nodes) in zip(main, page.locator("svg").evaluate(OPEN_EACH), strict=True):
        assert name == group.name or not group.name.isprintable()
        assert paragraph == group.paragraph
        assert nodes == frame["node"][frame["group"] == group.name].tolist()
    assert (tab.errors, tab.requests, page.locator("b").count()) == ([], [], 0)


def test_the_pointer_the_keyboard_the_list_and_the_theme(tab, tmp_path):
    explanation = read_explanation(STORED)
    page = tab.open(cb.views.mechanism(explanation).save(tmp_path / "view.html"))
    name, nodes = next((name, nodes) for name, nodes in explanation.groups.items() if "raises it" in name)
    box, cells = page.locator(f'[data-name="{name}"]'), page.locator("td:first-child")
    box.click()
    assert cells.all_text_contents() == [node.partition("@")[0] for node in nodes]
    assert page.locator('[aria-pressed="true"]').get_attribute("data-name") == name
    for key, rows in [("Enter", 0), ("Enter", len(nodes)), ("Space", 0)]:
        box.press(key)
        assert cells.count() == rows
    weakest = explanation.measured.groups[-1]
    page.select_option("select", label=f"{weakest.name} (not drawn)")
    assert page.locator("aside p").text_content() == weakest.paragraph

    paints = "svg => ['rect', 'text'].map((tag) => getComputedStyle(svg.querySelector(tag)).fill)"
    assert page.locator("svg").evaluate(paints) == ["rgb(255, 255, 255)", "rgb(29, 35, 42)"]
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("html[data-theme=dark]")
    assert page.locator("svg").evaluate(paints) == ["rgb(20, 24, 30)", "rgb(230, 234, 239)"]
    assert not tab.errors


def test_names_and_tokens_stay_text_in_a_notebook_and_in_a_picture(tab):
    explanation = explained.awkward()
    assert all(f"{name}: " in str(explanation) for name in explained.GROUPS)
    assert '“<b>&"”, and not “</script>”' in explanation.summary
    tab.page.set_content(explanation._repr_html_())
    assert tab.page.locator("b, script").count() == 0
    assert tab.page.locator(".mathjax_ignore p").first.text_content() == explanation.summary
    assert "<b>&\"' {0} $x$." in tab.page.locator("strong").all_text_contents()
    texts = list(ElementTree.fromstring(cb.views.mechanism(explanation).picture()).itertext())
    assert {"<b>&\"' {0} $x$", "logits", 'Next token: “<b>&"”'} <= set(texts)


def test_an_answer_that_is_a_line_break_shows_in_the_figure():
    explanation = read_explanation(STORED)
    example = replace(explanation.measured.example, answers=("\n",))
    measured = replace(explanation.measured, example=example)
    assert "Next token: “\\n”" in cb.views.mechanism(replace(explanation, measured=measured)).picture()


def test_it_saves_as_a_picture_with_its_title(tmp_path):
    view = cb.views.mechanism(read_explanation(STORED), title="How it is done")
    root = ElementTree.parse(view.save(tmp_path / "m.svg")).getroot()
    assert "How it is done" in root.itertext()
    assert view.save(tmp_path / "m.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(view.save(tmp_path / "m.png")) as image:
        assert image.width / image.height == pytest.approx(
            float(root.get("width")) / float(root.get("height")), rel=0.01
        )
        assert image.convert("L").getextrema()[0] < 60


def test_it_refuses_what_is_not_an_explanation():
    with pytest.raises(cb.InputError, match=r"cb\.explain"):
        cb.views.mechanism(cb.load_circuit(STORED.with_name("circuit.json")))
