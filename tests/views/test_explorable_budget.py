"""Spend a budget: the stored page against the library, and made-up results against their own counts."""

import html
import json
import re
from itertools import product

import nbformat
import pandas as pd
import pytest
from explorable_pages import MARKUP, NOTEBOOKS, number, open_stored

import circuitbook as cb
from browser import chromium, phone, tab  # noqa: F401
from circuitbook.views.explorables import budget

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # a random model draws the prompts

NOTEBOOK = "peap/smaller_circuits"
TEMPLATES = [each for each in range(15) if each % 3 != 2]


def refined_edges():
    """The notebook's circuit view names every edge of the refined circuit, which takes a minute to find."""
    cells = nbformat.read(NOTEBOOKS / f"{NOTEBOOK}.ipynb", 4).cells
    [cell] = [cell for cell in cells if "cb.views.circuit(" in cell.source]
    output = html.unescape("".join(each.get("data", {}).get("text/html", "") for each in cell.outputs))
    return json.loads(re.search(r"^const DATA = (.*);$", output, re.M)[1])["edges"]["name"]


def judged_prompts(page, model, order):
    """The page's prompts, drawn again so that they have their corrupted twins."""
    options = {"keep": "all", "templates": TEMPLATES, "order": ["ABBA", "BABA"][order]}
    drawn = cb.load_task("ioi", model, n=200, **options)
    texts = drawn.to_frame()["clean"].tolist()
    return drawn[[texts.index("".join(spans)) for spans in page.evaluate(f"DATA.orders[{order}].prompts")]]


def words(page):
    return page.locator(".said b").all_inner_texts()


def faithfulness(page):
    return number(page.locator(".chart h2").inner_text().split()[-1])


def test_the_stored_page_shows_what_the_library_measures(phone, gpt2, gpt2_words, tmp_path):
    page = open_stored(phone, NOTEBOOK, tmp_path)
    as_found, swapped = (judged_prompts(page, gpt2_words, order) for order in (0, 1))
    small = cb.Circuit.from_edges(gpt2, as_found, refined_edges())
    from_names = [sum(f"@{span}" in edge for edge in small.edges) for span in ("first", "second")]
    assert [number(text.split()[-1]) for text in page.locator(".spent b").all_inner_texts()] == from_names

    page.get_by_label("paper’s").tap()
    report = cb.evaluate(gpt2, as_found, small, runner="paper")
    assert faithfulness(page) == pytest.approx(report.hard, abs=0.005)
    assert f"{report.per_prompt['agrees'].sum()} of {len(as_found)} prompts" in page.inner_text(".outcome")

    page.get_by_label("strict", exact=True).tap()
    page.get_by_label("swapped").tap()
    for row in cb.evaluate(gpt2, swapped[:3], small).per_prompt.itertuples():
        assert page.inner_text(".sentence").startswith(row.prompt)
        assert words(page) == [row.full_top_token.strip(), row.top_token.strip()]
        page.get_by_role("button", name="Next prompt").tap()
    assert phone.errors == []


def made_up(model, tasks, edges):
    """Each state agrees on another number of prompts, and otherwise says its own name."""
    circuits = {key: cb.Circuit.from_edges(model, tasks["as found"], names) for key, names in edges.items()}
    answers = {}
    for agreeing, state in enumerate(product(tasks, ["strict", "paper"], circuits)):
        order, runner, key = state
        agrees = [row >= len(tasks[order]) - agreeing for row in range(len(tasks[order]))]
        says = [MARKUP if each else f"{order} {runner} {key[1]}" for each in agrees]
        frame = pd.DataFrame({"agrees": agrees, "top_token": says, "full_top_token": MARKUP})
        answers[order, runner, *key] = frame
    return budget.spend_a_budget(circuits, tasks, answers), answers


def test_every_state_shows_its_own_results_and_tokens_stay_text(tab, gpt2_words, tmp_path):
    orders = {"as found": "ABBA", "swapped": "BABA"}
    tasks = {
        name: cb.load_task("ioi", gpt2_words, n=10, keep="all", order=order) for name, order in orders.items()
    }
    route = ["input->a0.h0<v>@first", "a0.h0<v>@first=>to", "a0.h0<q>@bos=>to", "a0.h0->logits@to"]
    view, answers = made_up(gpt2_words, tasks, {(9, "refined"): route, (5, "ranked"): route[-1:]})
    assert sorted(view.data["circuits"][1]["lines"]) == [
        [1, 0, 1, 1, 1],
        [1, 1, 8, 1, 1],
        [8, 1, 8, 1, 1],
        [8, 1, 8, 2, 1],
    ]
    page = tab.open(view.save(tmp_path / "budget.html"))
    assert page.inner_text(".slider b") == "up to 9 edges, refined"
    for (order, runner, _, method), frame in answers.items():
        page.get_by_label({"as found": "original"}.get(order, order), exact=True).click()
        page.get_by_label({"paper": "paper’s"}.get(runner, runner), exact=True).press("Space")
        page.get_by_role("slider").press("Home" if method == "ranked" else "End")
        assert faithfulness(page) == pytest.approx(frame["agrees"].mean())
        assert words(page) == [MARKUP, f"{order} {runner} {method}"]
        ring, dot = (
            page.locator(".chart .plot .mark").nth(at).locator("circle")
            for at in (-1, -2 if method == "refined" else -3)
        )
        assert ring.get_attribute("cy") == dot.get_attribute("cy")
    assert page.locator("img").count() == 0
    assert tab.errors == []


def test_prompts_with_no_names_have_no_swap_and_a_cut_is_stated(tab, gpt2_words, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "MAX_LINES", 1)
    monkeypatch.setattr(budget, "MAX_EXAMPLES", 1)
    task = cb.load_task("greater_than", gpt2_words, n=2, keep="all")
    route = [f"input->m0@{task.spans[-1]}", f"m0->logits@{task.spans[-1]}"]
    view, _ = made_up(gpt2_words, {"as found": task}, {(2, "ranked"): route})
    page = tab.open(view.save(tmp_path / "budget.html"))
    assert not page.get_by_label("swapped").is_visible()
    assert "Only the thickest 1 line" in page.inner_text("main")
    assert "Prompt 1 of the first 1" in page.inner_text("main")
    assert tab.errors == []
