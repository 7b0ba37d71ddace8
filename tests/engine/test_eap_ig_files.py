"""Circuits and scores to and from the JSON of EAP-IG and MIB."""

import json
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch
from saved_prompts import load

import circuitbook as cb

TESTS = Path(__file__).parents[1]
THEIRS = TESTS.parents[1] / "shared/outside/eap-ig/gpt2_ioi_top300.json"
needs_theirs = pytest.mark.skipif(not THEIRS.exists(), reason="EAP-IG's file is not beside the repository")
MIBS = THEIRS.parents[1] / "mib/ioi-eap-ig.json"


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def rewritten(path, change):
    """The file as EAP-IG would save it again, without our own key, and changed."""
    content = read(path)
    del content["circuitbook"]
    change(content)
    path.write_text(json.dumps(content), encoding="utf-8")
    return path


@pytest.fixture
def exported(request, tmp_path):
    model = tiny.model(getattr(request, "param", "gpt2"))
    frame = tiny.prompts()
    task = tiny.task(model)
    # Whichever way round the model prefers the answers, so that the clean metric is the larger.
    report = cb.evaluate(model, task, cb.Circuit.from_edges(model, task, []))
    if report.full < report.empty:
        task = cb.load_task(frame.rename(columns={"answer": "distractor", "distractor": "answer"}), model)
    circuit = cb.attribute(model, task, "eap-ig").top(30)
    return model, task, circuit, circuit.save(tmp_path / "circuit.json", format="eap-ig")


@pytest.mark.parametrize(("family", "edges"), [("gpt2", 110), ("gpt_neox", 102)])
def test_an_export_lists_every_node_and_edge_and_comes_back(family, edges, tmp_path):
    scores = cb.attribute(model := tiny.model(family), tiny.task(model), "eap")
    circuit = scores.top(30)
    content = read(path := circuit.save(tmp_path / "circuit.json", format="eap-ig"))
    assert content["cfg"] == {
        "n_layers": 2,
        "n_heads": 4,
        "parallel_attn_mlp": family == "gpt_neox",
        "d_model": 16,
    }
    assert (len(content["nodes"]), len(content["edges"])) == (12, edges)
    assert content["edges"] == {
        name: {"score": pytest.approx(score), "in_graph": name in circuit.edges}
        for name, score in scores.to_frame()[["edge", "score"]].values
    }
    touched = set(circuit.to_frame()[["sender", "receiver"]].values.flat)
    assert {name for name, node in content["nodes"].items() if node["in_graph"]} == touched
    loaded = cb.load_circuit(path)
    assert (loaded, loaded.origin, loaded.rule, loaded.size) == (
        circuit,
        circuit.origin,
        circuit.rule,
        circuit.size,
    )


@pytest.mark.parametrize("exported", ["gpt2", "qwen2"], indirect=True)  # with a start token, and without
def test_their_file_runs_without_naming_a_model_and_gets_its_size_from_a_task(exported):
    model, task, circuit, path = exported
    bare = cb.load_circuit(rewritten(path, lambda content: None))
    assert (bare, bare.origin.model) == (circuit, "unknown")
    assert cb.evaluate(model, task, bare).metric == cb.evaluate(model, task, circuit).metric
    placed = cb.load_circuit(path, model=model, task=task)
    assert (placed.size, placed.origin.model) == (pytest.approx(circuit.size), model.name)
    assert len(cb.consensus([placed, circuit]).core) == len(circuit)
    other = tiny.model("gpt_neox")
    with pytest.raises(cb.InputError, match=r"another model.*parallel"):
        cb.evaluate(other, tiny.task(other), bare)


def test_scores_of_the_opposite_sign_are_turned_round(exported):
    *_, circuit, path = exported

    def negate(content):
        for edge in content["edges"].values():
            edge["score"] *= -1

    with pytest.warns(cb.InputWarning, match="signs were reversed"):
        loaded = cb.load_circuit(rewritten(path, negate))
    assert loaded.to_frame()["score"].tolist() == circuit.to_frame()["score"].tolist()
    assert loaded.rule["signs"] == "reversed"


def test_an_early_file_has_bare_nodes_and_no_width(exported):
    model, task, circuit, path = exported

    def early(content):
        del content["cfg"]["d_model"]
        content["nodes"] = {name: node["in_graph"] for name, node in content["nodes"].items()}

    assert cb.load_circuit(rewritten(path, early), model=model, task=task) == circuit


def test_a_file_of_scores_alone_is_read_as_scores(exported):
    *_, circuit, path = exported
    rewritten(path, lambda content: [edge.update(in_graph=False) for edge in content["edges"].values()])
    with pytest.warns(cb.InputWarning, match="load_scores"):
        assert len(cb.load_circuit(path)) == 0
    assert cb.load_scores(path).top(30) == circuit
    with pytest.raises(cb.InputError, match=r"cb\.load_circuit reads circuits"):
        cb.load_scores(circuit.save(path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["nodes"]["input"].update(neurons=[True, False]), "only some neurons"),
        (lambda content: content["cfg"].update(parallel_attn_mlp=True), "no edge 'a0.h0->m0'"),
        (lambda content: content["cfg"].pop("n_heads"), r"cfg\.n_heads"),
        (lambda content: content["edges"]["input->m0"].update(score=float("inf")), "finite"),
    ],
)
def test_a_file_that_cannot_be_used_names_the_cause(exported, change, message):
    with pytest.raises(cb.InputError, match=message):
        cb.load_circuit(rewritten(exported[3], change))


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"cfg": {}}, tmp_path / "circuit.pt")
    with pytest.raises(cb.InputError, match=r"pickle.*Graph\.to_json"):
        cb.load_circuit(tmp_path / "circuit.pt")


def test_a_circuit_with_spans_is_exported_only_without_them(tmp_path):
    task = tiny.task(model := tiny.model("gpt2"))
    circuit = cb.attribute(model, task, "peap").top(200)
    with pytest.raises(cb.InputError, match="without_positions"):
        circuit.save(tmp_path / "circuit.json", format="eap-ig")
    with pytest.raises(cb.InputError, match="Did you mean 'eap-ig'"):
        circuit.save(tmp_path / "circuit.json", format="eapig")
    assert not list(tmp_path.iterdir())
    loaded = cb.load_circuit(circuit.without_positions().save(tmp_path / "circuit.json", format="eap-ig"))
    named = {edge.partition("@")[0] for edge in circuit.edges if "->" in edge}
    assert set(loaded.edges) == named
    assert loaded.size == pytest.approx(cb.Circuit.from_edges(model, task, named).size)
    plain = cb.attribute(model, task, "eap")
    assert loaded.to_frame()["score"].tolist() == pytest.approx([plain[edge] for edge in loaded.edges])


def their_edges(layers, heads, parallel):
    """The edges that their graph has for a `cfg`. Their reader fails on any other name."""
    written, edges = ["input"], set()
    for layer in range(layers):
        own = [f"a{layer}.h{head}" for head in range(heads)]
        edges |= {f"{sender}->{head}<{x}>" for sender in written for head in own for x in "qkv"}
        edges |= {f"{sender}->m{layer}" for sender in (written if parallel else written + own)}
        written += [*own, f"m{layer}"]
    return edges | {f"{sender}->logits" for sender in written}


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "gpt_neox"])  # plain, grouped queries, and parallel
def test_a_ranking_has_every_edge_with_its_sign_and_comes_back(family, tmp_path):
    model, parallel = tiny.model(family), family == "gpt_neox"
    swapped = tiny.prompts().rename(columns={"answer": "distractor", "distractor": "answer"})
    # In one of the two the scores into the logits add up to less than zero, and must not be reversed.
    for task in (tiny.task(model), load(swapped, model)[0]):
        scores = cb.attribute(model, task, "eap")
        content = read(path := scores.save(tmp_path / "importances.json", format="eap-ig"))
        assert content["cfg"] == {"n_layers": 2, "n_heads": 4, "parallel_attn_mlp": parallel, "d_model": 16}
        assert content["edges"] == {
            name: {"score": scores[name], "in_graph": False} for name in their_edges(2, 4, parallel)
        }
        loaded = cb.load_scores(path)
        assert loaded.to_frame()[["edge", "score"]].equals(scores.to_frame()[["edge", "score"]])
        assert (loaded.origin, loaded.within(60)) == (scores.origin, scores.within(60))
    with pytest.warns(cb.InputWarning, match="load_scores"):
        assert len(cb.load_circuit(path)) == 0


@pytest.mark.parametrize("reference", ["corrupted", "mean"])
@pytest.mark.parametrize("method", ["eap", "eap-ig"])
def test_scores_by_span_are_exported_as_those_of_the_method_without_positions(method, reference, tmp_path):
    task = tiny.task(model := tiny.model("qwen3"), reference=reference)
    with pytest.warns(cb.InputWarning, match="summed over the spans"):
        path = cb.attribute(model, task, f"p{method}").save(tmp_path / "pooled.json", format="eap-ig")
    loaded, plain = cb.load_scores(path), cb.attribute(model, task, method).to_frame()
    assert (loaded.spans, len(loaded)) == (None, len(plain))
    assert [loaded[edge] for edge in plain["edge"]] == pytest.approx(plain["score"].tolist())


def test_a_ranking_of_zeros_comes_back_and_an_unknown_format_writes_nothing(tmp_path):
    task = tiny.task(model := tiny.model("gpt2"))
    scores = cb.Scores.from_frame(model, task, pd.DataFrame({"edge": ["input->m0"], "score": [0]}))
    with pytest.raises(cb.InputError, match="Did you mean 'eap-ig'"):
        scores.save(tmp_path / "zeros.json", format="eapig")
    assert not list(tmp_path.iterdir())
    assert cb.load_scores(scores.save(tmp_path / "zeros.json", format="eap-ig"))["m0->logits"] == 0


@needs_theirs
def test_their_circuit_for_gpt2_has_their_scores_and_faithfulness_and_is_written_back(gpt2, ioi_32, tmp_path):
    measured = read(TESTS / "reference/ioi_32.expected.json")["eap"]  # their package, on the same prompts
    with pytest.warns(cb.InputWarning, match="reversed"):
        circuit, scores = cb.load_circuit(THEIRS), cb.load_scores(THEIRS)
    assert (len(circuit), len(scores), circuit) == (213, 32_491, scores.top(300))
    top = measured["top_scores"]
    assert {edge: scores[edge] for edge in top} == pytest.approx(top, abs=1e-4)
    report = cb.evaluate(gpt2, ioi_32, scores.top(6498))
    assert report.normalized == pytest.approx(measured["top_k"]["6498"]["normalized"], abs=1e-3)
    theirs, ours = read(THEIRS), read(circuit.save(tmp_path / "again.json", format="eap-ig"))
    assert (ours["cfg"], ours["nodes"]) == (theirs["cfg"], theirs["nodes"])
    assert ours["edges"] == {name: edge | {"score": -edge["score"]} for name, edge in theirs["edges"].items()}


@pytest.mark.skipif(not MIBS.exists(), reason="MIB's file is not beside the repository")
def test_a_ranking_for_gpt2_agrees_with_mibs_example_and_puts_what_helps_first(gpt2, tmp_path):
    task = cb.load_task("ioi", gpt2, n=4, corruption="mib", order="both", keep="all")
    theirs = read(MIBS)
    ours = read(cb.attribute(gpt2, task, "eap").save(tmp_path / "importances.json", format="eap-ig"))
    assert ours["cfg"] == theirs["cfg"]
    assert all(ours[key].keys() == theirs[key].keys() for key in ("nodes", "edges"))
    our, their = (pd.DataFrame(each["edges"]).loc["score"].astype(float) for each in (ours, theirs))
    # MIB keeps the highest scores. Its example has the other sign: there the chief name mover is lowest.
    assert our.filter(like="logits").idxmax() == their.idxmin() == "a9.h9->logits"
    assert our.corr(their) < -0.7
