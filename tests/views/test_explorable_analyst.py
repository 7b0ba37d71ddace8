"""Be the analyst: what the page shows, against `prune` and `consensus`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from explorable_pages import MARKUP, bars, number, open_stored

import circuitbook as cb
from browser import chromium, phone, tab  # noqa: F401
from circuitbook.views.explorables.analyst import (
    EDGE_THRESHOLDS,
    KEPT_AT_FIRST,
    NODE_THRESHOLDS,
    SETTINGS,
    analyst,
)

# ruff: noqa: F811

SHOWN = 6e-4  # a percentage has one decimal


@pytest.fixture(scope="module")
def paris(gpt2):
    """The notebook's graph."""
    return cb.trace(gpt2, "Paris is the capital of", features=1500)


def made_graph(tokens, layers, features):
    rows = [("embedding", -1, position, 0) for position in range(len(tokens))]
    rows += [("feature", *place) for place in np.ndindex(layers, len(tokens), features)]
    rows.append(("logit", layers, len(tokens) - 1, 0))
    nodes = pd.DataFrame(rows, columns=["kind", "layer", "position", "feature"]).assign(probability=0.5)
    layer, position = nodes["layer"].to_numpy(), nodes["position"].to_numpy()
    allowed = (layer[:, None] > layer) & (position[:, None] >= position)
    weights = np.random.default_rng(0).standard_t(2, allowed.shape)
    return cb.AttributionGraph.from_matrix(nodes, weights * allowed, tokens=tokens)


def open_made(tab, graph, folder):
    view = analyst(graph, {setting: graph.prune(*setting) for setting in SETTINGS})
    return tab.open(view.save(folder / "analyst.html"))


def choose(page, node, edge):
    page.get_by_label("Node threshold").fill(str(NODE_THRESHOLDS.index(node)))
    page.get_by_label("Edge threshold").fill(str(EDGE_THRESHOLDS.index(edge)))


def table(page, name):
    """Each row's numbers, by its heading."""
    rows = [row.split() for row in page.locator(f".{name} tr:has(td)").all_inner_texts()]
    return {heading: [number(cell) for cell in cells if cell != "×"] for heading, *cells in rows}


def drawn_edges(page):
    return [number(plot.get_attribute("aria-label").split()[0]) for plot in page.locator(".plot").all()]


def assert_shows(page, graph, setting, kept, slack=0):
    """The view at `setting`, and the vote of `kept`. Counts may be off by the share `slack`."""
    view, found = graph.prune(*setting), cb.consensus(graph, views=kept)
    assert bars(page, "This view") == {
        "edges": pytest.approx(len(view), rel=slack),
        "influence": pytest.approx(found.retained(view), abs=SHOWN),
    }
    assert table(page, "kept") == {
        name: [pytest.approx(len(each), rel=slack)] for name, each in found.views.items()
    }
    assert table(page, "tiers") == {
        tier.Index: [pytest.approx(tier.edges, rel=slack), pytest.approx(tier.influence, abs=SHOWN)]
        for tier in found.tiers().itertuples()
    }
    assert drawn_edges(page) == pytest.approx([len(view), len(found)], rel=slack)
    verdict = f"just your view {found.core_equals[0]}." if found.core_equals else "Your views overlap"
    assert verdict in page.get_by_role("status").inner_text()
    return found


def test_the_stored_page_follows_taps_and_keys_as_the_library_does(phone, paris, tmp_path):
    page = open_stored(phone, "circus/consensus", tmp_path)
    slack = 2e-3  # on another processor, some edges fall on the other side of a threshold
    assert assert_shows(page, paris, (0.8, 0.98), KEPT_AT_FIRST, slack).core_equals

    for label, keys in [("Node threshold", ["Home", "ArrowRight"]), ("Edge threshold", ["End"])]:
        for key in keys:
            page.get_by_label(label).press(key)
    page.get_by_role("button", name="Keep this view").tap()
    assert not assert_shows(page, paris, (0.6, 0.99), [*KEPT_AT_FIRST, (0.6, 0.99)], slack).core_equals

    page.get_by_label("Drop 0.8/0.9", exact=True).press("Enter")
    assert_shows(page, paris, (0.6, 0.99), [*KEPT_AT_FIRST[1:], (0.6, 0.99)], slack)
    assert page.locator(":focus").inner_text() == "Drop this view"
    assert not phone.errors


def test_any_kept_set_is_counted_exactly_and_a_long_prompt_is_merged(tab, tmp_path):
    graph = made_graph([*"abcdefghi", MARKUP], layers=5, features=3)
    page = open_made(tab, graph, tmp_path)
    page.get_by_role("button", name="Drop all").click()
    assert "No view is kept" in page.get_by_role("status").inner_text()
    kept = [(0.5, 0.99), (0.95, 0.6), (0.75, 0.9), (0.85, 0.8)]
    for setting in kept:
        choose(page, *setting)
        page.get_by_role("button", name="Keep this view").click()
    found = assert_shows(page, graph, kept[-1], kept)
    assert found.tiers()["edges"].all()

    held = found.to_frame().merge(found.views["0.5/0.99"].to_frame(), on=["source", "target"])
    split = ", ".join(f"{(held['tier'] == tier).sum():,} {tier}" for tier in found.tiers().index)
    assert page.locator(".split").first.get_attribute("aria-label") == split

    page.get_by_label("only the core").click()
    assert drawn_edges(page)[1] == len(found.core)
    labels = page.locator(".plot").first.locator("text").all_text_contents()
    assert labels[:-1] == ["input", "0–1", "2–3", "4", "logits", "first 3", *"defghi"]
    assert labels[-1].startswith(MARKUP[:8])
    assert "share one column" in page.inner_text("main")
    assert not page.locator("img").count()
    assert not tab.errors


def test_a_line_joins_the_cells_of_its_edges():
    graph = made_graph(["a", "b"], layers=2, features=2)
    views = {setting: graph.prune(*setting) for setting in SETTINGS}
    nodes = graph.nodes.set_index("id")
    cell = 2 * (nodes["layer"] + 1) + nodes["position"]
    union = cb.consensus(graph, views=SETTINGS).to_frame()
    expected = union.groupby([union["source"].map(cell), union["target"].map(cell)]).size().to_dict()
    bundles = analyst(graph, views).data["bundles"]
    assert {tuple(bundle["cells"]): sum(bundle["sizes"]) for bundle in bundles} == expected


def test_a_graph_with_no_edges_or_tokens_has_an_empty_core(tab, tmp_path):
    graph = made_graph(["a"], layers=0, features=0)
    empty = replace(
        graph, sources=graph.sources[:0], targets=graph.targets[:0], weights=graph.weights[:0], tokens=()
    )
    page = open_made(tab, empty, tmp_path)
    assert "the core is empty" in page.get_by_role("status").inner_text()
    assert "NaN" not in page.inner_html("main")
    assert not tab.errors


def test_nine_views_can_be_kept_and_no_more(tab, tmp_path):
    page = open_stored(tab, "circus/consensus", tmp_path)
    keep = page.locator(".buttons button").first
    for setting in SETTINGS[: 9 - len(KEPT_AT_FIRST)]:
        choose(page, *setting)
        keep.press("Enter")
    choose(page, *SETTINGS[-1])
    assert keep.is_disabled()
    page.get_by_label("Drop 0.8/0.95").press("Enter")
    page.keyboard.press("Enter")
    assert [*table(page, "kept")][8:] == ["0.95/0.99"]
