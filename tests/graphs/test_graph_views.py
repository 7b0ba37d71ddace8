from dataclasses import replace
from pathlib import Path

import pytest
from made_graphs import edges_of, random_graph

import circuitbook as cb
from browser import chromium, tab  # noqa: F401

# ruff: noqa: F811

GRAPH = random_graph(1)
FOUND = cb.consensus(GRAPH, [(0.6, 0.99), (0.9, 0.8), (0.75, 0.9), (0.9, 0.95)])


@pytest.fixture
def show(tab, tmp_path):
    yield lambda view: tab.open(view.save(tmp_path / "view.html"))
    assert tab.errors == tab.requests == []


def each(page, selector, expression):
    script = f"all => Object.fromEntries(all.map(it => [it.dataset.name, {expression}]))"
    return page.eval_on_selector_all(selector, script)


def drawn(page):
    return {tuple(name.split(" → ")) for name in each(page, ".edge", "0")}


def test_a_graph_shows_its_most_influential_edges_and_keeps_text_as_text(show):
    hostile = "</script><b>x"
    nodes = GRAPH.nodes.assign(label=hostile, responds_to=hostile)
    graph = replace(GRAPH, tokens=(hostile, " ", "\n"), nodes=nodes, groups={hostile: [*nodes["id"]]})
    page = show(cb.views.graph(graph, edges=40))
    assert drawn(page) == edges_of(GRAPH.to_frame(40))
    assert set(page.locator(".column").all_text_contents()) == {hostile, "␣", "⏎"}
    page.locator('[data-name="4_7_2"]').hover()
    details = page.locator(".tooltip").inner_text()
    assert all(each in details for each in (f"logit of “{hostile}”", "probability 0.5", f"group “{hostile}”"))


def test_a_pill_has_the_best_name_that_is_known():
    nodes = GRAPH.nodes.set_index("id").assign(label="", top_word=None, promotes=1.5)
    nodes.loc["0_0_0", "label"] = " the names\nof languages"
    nodes.loc[["0_0_0", "0_1_0"], "top_word"] = "unforgettable"
    groups = {"early": ["0_0_0", "0_1_0", "0_2_0", "gone"], "all gone": ["gone"]}
    data = cb.views.graph(replace(GRAPH, nodes=nodes.reset_index(), groups=groups)).data
    drawn = [next(each for each in data["nodes"] if each["name"] == f"0_{at}_0") for at in range(4)]
    assert [each["label"] for each in drawn] == ["the names of…", "“unforgetta…”", "early", "3"]
    assert drawn[0]["title"] == "a feature in layer 0, at “t0”"
    assert drawn[0]["note"] == "labelled “the names of languages”\nfeature 0"
    assert data["groups"] == [{"name": "early", "nodes": [*map(data["nodes"].index, drawn[:3])]}]


def test_marking_a_group_draws_and_marks_its_members(show):
    first, *_, last = GRAPH.to_frame()["source"].unique()
    page = show(cb.views.graph(replace(GRAPH, groups={"two ends": [first, last]}), edges=1))
    assert last not in each(page, ".node", "0")
    page.get_by_label("Mark a group").select_option("two ends")
    assert set(each(page, ".node.member", "0")) == {first, last}
    assert page.inner_text(".counter").endswith("and 1 for the group")


def test_a_weak_member_of_a_group_is_held_too():
    graph = random_graph(features=40)
    frame = graph.to_frame()
    weak = min(set(frame["source"]) - {end for edge in edges_of(frame.head(600)) for end in edge})
    graph = replace(graph, groups={"weak": [weak]})
    for view in (cb.views.graph(graph), cb.views.consensus(cb.consensus(graph, [(1, 1)]))):
        assert [view.data["nodes"][at]["name"] for at in view.data["groups"][0]["nodes"]] == [weak]
        assert len(view.data["edges"]["name"]) == 601


def test_tau_hides_unstable_edges_and_moves_nothing(show):
    page = show(cb.views.consensus(FOUND, edges=600))
    places, colours = (
        each(page, ".node", "it.getAttribute('transform')"),
        each(page, ".edge", "it.style.cssText"),
    )
    for edge in FOUND.to_frame().itertuples():
        assert cb.views.TIERS[edge.tier] in colours[f"{edge.source} → {edge.target}"]
    for tau in (0.25, 0.5, 0.75, 1):
        assert drawn(page) == edges_of(FOUND.at(tau))
        assert f"τ = {tau:.2f}: {len(FOUND.at(tau))} edges" in page.locator(".level").inner_text()
        assert each(page, ".node", "it.getAttribute('transform')").items() <= places.items()
        page.get_by_label("τ").press("ArrowRight")
    assert set(each(page, ".node", "0")) == {end for edge in edges_of(FOUND.core) for end in edge}
    with page.expect_download() as download:
        page.get_by_role("button", name="Export SVG").click()
    assert "τ = 1.00" in Path(download.value.path()).read_text("utf-8")


def test_a_few_edges_come_from_every_tier():
    tones = cb.views.consensus(FOUND).data["edges"]["tone"]
    assert sorted(tones[:6]) == sorted(["core", "contingent", "noise"] * 2)


def test_circuits_with_an_empty_core(show):
    circuit = cb.load_circuit(Path(__file__).parents[1] / "stored" / "v1" / "circuit.json")
    found = cb.consensus([circuit, circuit.complement()])
    page = show(cb.views.consensus(found, tau=1, edges=30))
    assert page.locator(".edge").count() == page.locator(".node").count() == 0
    page.get_by_label("τ").press("Home")
    assert set(each(page, ".edge", "0")) == set(found.to_frame(30)["edge"])


def test_the_wrong_thing_is_refused():
    for view, given in [(cb.views.graph, FOUND), (cb.views.consensus, GRAPH), (cb.views.circuit, GRAPH)]:
        with pytest.raises(cb.InputError, match="but got a"):
            view(given)
    with pytest.raises(cb.InputError, match="tau must be"):
        cb.views.consensus(FOUND, tau=2)
