"""Gradient against truth: what the stored page shows, against the library's scores and patches."""

import math

import pandas as pd
import pytest
import torch
from explorable_pages import MARKUP, bars, open_stored

import circuitbook as cb
from browser import chromium, phone, tab  # noqa: F401
from circuitbook.views.explorables.gradient import gradient_against_truth

# ruff: noqa: F811

NOTEBOOK = "foundations/edge_attribution"
FALLS = "How far M falls"
SHOWN = 0.007  # the page rounds to two decimals, from data that have three
PAIR = {
    "clean": "When Ann and Bob met, Bob gave a pen to",
    "corrupted": "When Peter and Julia met, David gave a pen to",
    "answer": " Ann",
    "distractor": " Bob",
}


@pytest.fixture(scope="module")
def example(gpt2):
    return cb.load_task(pd.DataFrame([PAIR]), gpt2)


@pytest.fixture(scope="module")
def scores(gpt2, example):
    return {name: cb.attribute(gpt2, example, name.lower()) for name in ("EAP", "EAP-IG")}


def chosen(page):
    return page.locator(".described b:visible").inner_text()


def drawn_rises(page):
    """How far each line of the chart climbs from left to right, in px."""
    lines = [line.get_attribute("points").split() for line in page.locator(".plot polyline").all()]
    return [float(line[0].split(",")[1]) - float(line[-1].split(",")[1]) for line in lines]


def test_a_patched_edge_shows_the_librarys_effect_and_scores(tab, tmp_path, gpt2, example, scores):
    page = open_stored(tab, NOTEBOOK, tmp_path)
    assert chosen(page) == "input->m0"
    wrong = f"EAP predicts a rise of {-scores['EAP']['input->m0']:.2f} (the wrong way)"
    assert wrong in page.get_by_role("status").inner_text()
    for edge in page.get_by_role("radio").all()[::3]:  # the strongest of each kind
        edge.click()
        name = chosen(page)
        expected = {"Real": cb.patch(gpt2, example, [name])["score"].item()}
        expected |= {method: each[name] for method, each in scores.items()}
        assert bars(page, FALLS) == pytest.approx(expected, abs=SHOWN), name
        rises, largest = drawn_rises(page), max(map(abs, expected.values()))
        in_units = [rise * largest / max(map(abs, rises)) for rise in rises]
        assert in_units == pytest.approx(list(expected.values()), abs=0.01), name
    assert not tab.errors


def test_the_keyboard_slides_an_edge_part_of_the_way(tab, tmp_path, gpt2, example, scores):
    page = open_stored(tab, NOTEBOOK, tmp_path)
    for key in ["Tab", "ArrowDown", "ArrowUp", "Tab", *["ArrowRight"] * 8]:
        page.keyboard.press(key)
    assert page.get_by_role("slider").get_attribute("aria-valuetext") == "40% clean, 60% patched"

    # The first MLP's norm reads the stream, so a hook on it moves the edge input->m0 and no other.
    pair, module = example.pairs[0], gpt2.module
    clean, twin = (torch.tensor([ids], device=gpt2.device) for ids in pair[:2])

    @torch.no_grad()
    def metric(patched):
        moved = patched * (module.transformer.wte(twin) - module.transformer.wte(clean))
        with module.transformer.h[0].ln_2.register_forward_pre_hook(lambda _, args: args[0] + moved):
            logits = module(clean).logits[0, -1]
        return (logits[pair.answers[0]] - logits[pair.distractors[0]]).item()

    expected = {method: 0.6 * each["input->m0"] for method, each in scores.items()}
    assert bars(page, FALLS) == pytest.approx(expected | {"Real": metric(0) - metric(0.6)}, abs=SHOWN)
    page.keyboard.press("End")
    assert set(bars(page, FALLS).values()) == {0}


def test_a_tap_picks_an_edge_and_leaves_the_slider_in_place(phone, tmp_path, scores):
    page = open_stored(phone, NOTEBOOK, tmp_path)
    slider = page.get_by_role("slider")
    before = slider.bounding_box()
    page.get_by_role("radio", name="a9.h9->a11.h10<q>").tap()
    assert page.locator(".described p:visible").inner_text() == (
        "a9.h9->a11.h10<q> is what head 9 of layer 9 (name mover) sends to the query of head 10 of layer 11 "
        "(negative name mover)."
    )
    assert slider.bounding_box() == before
    slider.tap()  # in its middle
    assert bars(page, FALLS)["EAP"] == pytest.approx(scores["EAP"][chosen(page)] / 2, abs=SHOWN)


def test_words_stay_text_and_odd_curves_do_no_harm(tab, tmp_path):
    curves = {"a0.h1->m0": [1, 1.5, 3], "m0->logits": [3, 3, 3], "m0->m1": [math.nan, 2, 3]}
    slopes = dict.fromkeys(curves, 0.0)
    view = gradient_against_truth(curves, slopes, slopes, metric=MARKUP, roles={"a0.h1": MARKUP})
    page = tab.open(view.save(tmp_path / "odd.html"))
    assert page.locator("main").inner_text().count(MARKUP) == 2
    assert page.locator("img").count() == 0
    assert "finite numbers: 1 edge." in page.locator("main").inner_text()
    assert bars(page, FALLS) == {"Real": 2, "EAP": 0, "EAP-IG": 0}
    page.get_by_role("radio", name="m0->logits").click()
    assert drawn_rises(page) == [0, 0, 0]

    page = tab.open(gradient_against_truth({}, {}, {}).save(tmp_path / "empty.html"))
    assert "no edge to show" in page.locator("main").inner_text()
    assert not tab.errors
