import json
import pickle
import random
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from made_graphs import edges_of, random_graph

import circuitbook as cb

TESTS = Path(__file__).parents[1]
PUBLISHED = TESTS.parent.parent / "shared" / "outside" / "graphs"


def node(name, kind, layer, position, feature=None, **more):
    fields = {"node_id": name, "feature_type": kind, "layer": layer, "ctx_idx": position, "feature": feature}
    return fields | {"jsNodeId": name, "clerp": ""} | more


def theirs():
    """In circuit-tracer's order. Feature 1 of layer 0 and the error of layer 1 are both 0_1_1."""
    nodes = [
        node("0_1_1", "cross layer transcoder", "0", 1, 2, clerp="cats", activation=1.5, colour="red"),
        node("0_5_1", "cross layer transcoder", 0, 1, 20),
        node("1_4_1", "cross layer transcoder", "1", 1, 19),
        node("2_6_1", "cross layer transcoder", "2", 1, 42),
        node("2_7_1", "cross layer transcoder", "2", 1, 52),
        node("0_1_1", "mlp reconstruction error", "1", 1),
        node("E_30_1", "embedding", "E", 1, 1),
        node("4_9_1", "logit", "4", 1, 9, clerp='Output " sat" (p=0.600)', token_prob=0.6),
    ]
    pairs = [
        *[("E_30_1", "0_1_1"), ("E_30_1", "0_5_1"), ("0_1_1", "1_4_1")],
        *[("0_1_1", "2_6_1"), ("0_5_1", "2_6_1"), ("1_4_1", "2_7_1"), ("0_1_1", "2_7_1")],
        *[("0_1_1", "4_9_1"), ("2_6_1", "4_9_1"), ("2_7_1", "4_9_1"), ("0_1_1", "4_9_1")],
    ]
    links = [{"source": s, "target": t, "weight": (at + 1) / 10} for at, (s, t) in enumerate(pairs)]
    links[0]["note"] = "kept"
    metadata = {
        "slug": "cat",
        "scan": "toy",
        "prompt": "The cat",
        "prompt_tokens": ["The", " cat"],
        "by": [1],
    }
    return {"metadata": metadata, "qParams": {"pinnedIds": ["1_4_1"]}, "nodes": nodes, "links": links, "x": 1}


def weights_from(graph, source):
    return graph.to_frame().query("source == @source").set_index("target")["weight"].to_dict()


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "given.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return cb.load_graph(path)

    return load


def test_links_of_a_shared_id_go_to_the_right_node(load):
    graph = load(theirs())
    assert weights_from(graph, "0_1_1") == {"1_4_1": 0.3, "2_6_1": 0.4, "4_9_1": 0.8}
    assert weights_from(graph, "1_-1_1") == {"2_7_1": 0.7, "4_9_1": 1.1}
    nodes = graph.nodes.set_index("id")[["kind", "layer", "feature", "label", "probability"]]
    assert nodes.loc["E_30_1"].tolist() == ["embedding", -1, 30, "", 0]
    assert nodes.loc["0_5_1"].tolist() == ["feature", 0, 5, "", 0]
    assert nodes.loc["4_9_1"].tolist() == ["logit", 3, 9, " sat", 0.6]


def test_shuffled_links_leave_a_shared_id_in_doubt(load):
    content = theirs()
    random.Random(0).shuffle(content["links"])
    with pytest.warns(cb.InputWarning, match="a feature and an error share"):
        assert len(load(content)) == 11


def test_saving_keeps_every_field(load, tmp_path):
    saved = json.loads(load(theirs()).save(tmp_path / "again.json").read_text())
    assert {key: saved[key] for key in theirs()} == theirs()
    assert saved["format_version"] == 1


@pytest.mark.filterwarnings("error")
def test_any_part_of_a_graph_with_a_shared_id_comes_back(load, tmp_path):
    found = cb.consensus(load(theirs()), [(1, 1)])
    for seed in range(12):
        part = found.random(seed % 6 + 2, seed)
        again = cb.load_graph(part.save(tmp_path / "part.json"))
        assert edges_of(again) == edges_of(part)


def test_a_graph_of_ours_comes_back_and_has_what_the_front_ends_need(tmp_path):
    graph = replace(random_graph(), dictionary="neurons")
    again = cb.load_graph(graph.save(tmp_path / "graph.json"))
    pd.testing.assert_frame_equal(again.nodes, graph.nodes)
    assert torch.equal(again.to_matrix(), graph.to_matrix())
    assert (again.prompt, again.tokens, again.model, again.dictionary) == (
        " t0 t1 t2",
        graph.tokens,
        "made",
        "neurons",
    )

    saved = json.loads((tmp_path / "graph.json").read_text())
    assert {"slug", "scan", "prompt", "prompt_tokens"} <= saved["metadata"].keys()
    assert saved["qParams"]["pinnedIds"] == []
    nodes = {each["node_id"]: each for each in saved["nodes"]}
    assert [nodes["2_3_1"][key] for key in ("feature", "layer", "ctx_idx", "jsNodeId")] == [
        18,
        "2",
        1,
        "2_3-0",
    ]
    assert [name for name, each in nodes.items() if each["is_target_logit"]] == ["4_7_2"]
    influence = graph.influence()
    assert nodes[influence.idxmax()]["influence"] == pytest.approx(influence.max() / influence.sum())


def remade(**columns):
    graph = random_graph()
    return cb.AttributionGraph.from_matrix(graph.nodes.assign(**columns), graph.to_matrix())


def overlaid(match):
    graphs = {"a": random_graph(), "b": replace(random_graph(1), dictionary="other")}
    return cb.consensus(graphs, 3, match=match).union


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        lambda: remade(id=lambda nodes: "node " + nodes.index.astype(str)),
        lambda: remade(id=lambda nodes: "0_" + nodes.index.astype(str) + "_0"),
        lambda: remade(layer=lambda nodes: nodes["layer"].clip(upper=2)),
        lambda: remade(activation=0.1, note="mine", running=1 / 3, count=2, seen=True),
        lambda: remade(score=lambda nodes: nodes["feature"].where(nodes["kind"] == "feature")),
        lambda: overlaid("pool"),
        lambda: overlaid(pd.DataFrame({"layer": [1, 2], "a": [3, 2], "b": [0, 1]})),
    ],
    ids=["named", "numbered", "low logits", "own columns", "gaps", "pooled", "matched"],
)
def test_every_column_comes_back(make, tmp_path):
    graph = again = make()
    for _ in range(2):  # a loaded graph is saved by another route
        again = cb.load_graph(again.save(tmp_path / "graph.json"))
        pd.testing.assert_frame_equal(again.nodes, graph.nodes, check_exact=True)
        assert torch.equal(again.to_matrix(), graph.to_matrix())


def test_a_column_that_json_cannot_hold_is_named(tmp_path):
    with pytest.warns(cb.InputWarning, match="'when' is not saved"):
        path = remade(when=pd.Timestamp(0), note="mine").save(tmp_path / "graph.json")
    assert list(cb.load_graph(path).nodes)[8:] == ["note"]


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 50, -0.1])
def test_a_probability_is_from_0_to_1(load, value):
    content = theirs()
    content["nodes"][-1]["token_prob"] = value
    with pytest.raises(cb.InputError, match=r"given\.json: .*'4_9_1'.*from 0 to 1 \(token_prob"):
        load(content)
    with pytest.raises(cb.InputError, match=r"'4_8_2'.*from 0 to 1"):
        remade(probability=lambda nodes: nodes["probability"].replace(0.3, value))


@pytest.mark.parametrize(("column", "value"), [("layer", -1), ("position", -1), ("activation", float("inf"))])
def test_a_value_that_a_file_could_not_give_back_is_refused(column, value):
    with pytest.raises(cb.InputError, match=f"The {column} of the node"):
        remade(**{column: value})


def test_a_new_label_is_saved(load, tmp_path):
    graph = load(theirs())
    graph = replace(graph, nodes=graph.nodes.replace({"label": {"cats": "felines"}}))
    assert "felines" in cb.load_graph(graph.save(tmp_path / "graph.json")).nodes["label"].tolist()


def annotated(**params):
    return theirs() | {"qParams": params}


def labels_of(graph):
    return {node.id: node.label for node in graph.nodes.itertuples() if node.kind == "feature" and node.label}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [list, json.dumps], ids=["Neuronpedia", "circuit-tracer"])
def test_labels_and_groups_from_a_viewer_are_read_and_survive(load, form, tmp_path):
    clerps = [["0_2_1", "kittens"], ["2", "wider"], ["20", "dogs"], ["1_19", "pets"], ["9", "no feature"]]
    supernodes = [["animals", "0_1_1", "0_5_1"], ["animals", "1_4_1", "gone"]]
    content = annotated(clerps=form(clerps), supernodes=form(supernodes))
    content["nodes"][-1]["clerp"] = '[Output "sat" or "sits"] Output " sat" (p=0.600)'
    graph = load(content)
    assert labels_of(graph) == {"0_1_1": "kittens", "0_5_1": "dogs", "1_4_1": "pets"}
    assert graph.nodes["label"].iloc[-1] == " sat"
    saved = json.loads(graph.save(tmp_path / "again.json").read_text())
    assert {key: saved[key] for key in content} == content
    for part in (graph.prune(0.5, 0.5), cb.consensus(graph, 3).core, cb.consensus([graph, graph]).union):
        again = cb.load_graph(part.save(tmp_path / "part.json"))
        assert again.groups == {"animals": ("0_1_1", "0_5_1"), "animals (2)": ("1_4_1", "gone")}
        assert labels_of(again) == labels_of(part)


def test_new_labels_and_groups_replace_those_from_a_viewer(load, tmp_path):
    graph = load(annotated(clerps='[["2", "kittens"], ["20", "dogs"]]', pinnedIds="1_4_1,0_5_1"))
    nodes = graph.nodes.replace({"label": {"kittens": "felines"}})
    path = replace(graph, nodes=nodes, groups={"late": ["2_6_1", "1_4_1"]}).save(tmp_path / "graph.json")
    assert labels_of(cb.load_graph(path)) == {"0_1_1": "felines", "0_5_1": "dogs"}
    params = json.loads(path.read_text())["qParams"]
    assert params["supernodes"] == [["late", "2_6_1", "1_4_1"]]
    assert (params["pinnedIds"], params["clerps"]) == (["1_4_1", "0_5_1", "2_6_1"], '[["20", "dogs"]]')
    with pytest.raises(cb.InputError, match="groups must map names to lists"):
        replace(graph, groups={"late": "2_6_1"})


@pytest.mark.parametrize("key", ["clerps", "supernodes"])
@pytest.mark.parametrize(
    "odd", [7, "[[cut", {"a": "b"}, [[]], [None], [["a", ["b"]]], [[True, "0_5_1"]]], ids=str
)
def test_odd_labels_and_groups_cost_only_themselves(load, key, odd, tmp_path):
    with pytest.warns(cb.InputWarning, match=f"1 of the graph's labels and groups .* qParams.{key}"):
        graph = load(annotated(**{key: odd}))
    assert (len(graph), graph.groups, labels_of(graph)) == (11, {}, {"0_1_1": "cats"})
    assert json.loads(graph.save(tmp_path / "graph.json").read_text())["qParams"] == {key: odd}


def test_version_1_still_loads():
    graph = cb.load_graph(TESTS / "stored" / "v1" / "graph.json")
    assert (len(graph), graph.tokens) == (11, ("The", " cat"))
    assert weights_from(graph, "1_-1_1") == {"2_7_1": 0.7, "4_9_1": 1.1}
    named = graph.nodes.set_index("id").loc["pets"]
    assert named[["layer", "feature", "note"]].tolist() == [2, 6, "mine"]


def test_logits_without_probabilities(load):
    content = theirs()
    del content["nodes"][-1]["token_prob"]
    assert load(content).nodes["probability"].max() == 0.6
    content["nodes"][-1]["clerp"] = "sat"
    with pytest.warns(cb.InputWarning, match="equal weights"):
        assert load(content).nodes["probability"].max() == 1


def linked(source, target, weight=1):
    return theirs() | {"links": [*theirs()["links"], {"source": source, "target": target, "weight": weight}]}


def with_node(*fields):
    return theirs() | {"nodes": [*theirs()["nodes"], node(*fields)]}


@pytest.mark.filterwarnings("ignore::circuitbook.InputWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({}), "pickle can run code. Export the graph as JSON"),
        (json.dumps(theirs()).encode()[:-40], "cut off"),
        (b"", "cut off"),
        ([], "not an attribution graph"),
        ({"nodes": [], "links": []}, "needs a logit"),
        (linked("2_7_1", "1_4_1"), "cycle .*2_7_1 → 1_4_1"),
        (linked("1_4_1", "1_4_1"), r"cycle \(1_4_1 → 1_4_1\)"),
        (linked("9_9_9", "1_4_1"), "names the node '9_9_9'"),
        (linked("0_5_1", "2_6_1"), "two links"),
        (linked("0_5_1", "2_7_1", float("nan")), "links.11.weight"),
        (with_node("0_5_1", "cross layer transcoder", "0", 1), "Two nodes have the id"),
        (with_node("a", "cross layer transcoder", "top", 1), "the layer of node 'a'"),
        (theirs() | {"format": "circuitbook.graph", "format_version": 2}, "Upgrade Circuitbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_message(load, content, message):
    with pytest.raises(cb.InputError, match=f"given.json: .*{message}"):
        load(content)


def test_torch_files_are_refused(tmp_path):
    torch.save({"adjacency_matrix": torch.zeros(2, 2)}, tmp_path / "graph.pt")
    with pytest.raises(cb.InputError, match="pickle"):
        cb.load_graph(tmp_path / "graph.pt")


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="no graphs from Neuronpedia are at hand")
@pytest.mark.filterwarnings("error")
def test_published_graphs_load_and_are_saved_unchanged(tmp_path):
    for path in PUBLISHED.glob("*.json"):
        content, graph = json.loads(path.read_bytes()), cb.load_graph(path)
        assert (len(graph.nodes), len(graph)) == (len(content["nodes"]), len(content["links"]))
        view = cb.views.graph(graph).data
        groups = [
            (each["name"], {view["nodes"][at]["name"] for at in each["nodes"]}) for each in view["groups"]
        ]
        assert groups == [(name, set(members)) for name, *members in content["qParams"]["supernodes"]]
        saved = json.loads(graph.save(tmp_path / path.name).read_bytes())
        assert {key: saved[key] for key in content} == content
