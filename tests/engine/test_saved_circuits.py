"""What is saved reads back unchanged, also after an editor or another system has written it again."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import circuitbook as cb
from circuitbook.graphs.dictionaries import INPUT_HOOKS, MLP_OUTPUT, Dictionary, Transcoder
from circuitbook.graphs.transcoder_files import read, write
from circuitbook.tasks.spans import START
from graphs.made_graphs import random_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*(chance|noise|a guess):circuitbook.InputWarning")
few = settings(max_examples=12)
texts = st.text(max_size=8) | st.sampled_from(["007", "no", "1e3", "null", "=a@b->c", " é\r\n", "a: b"])
span_names = texts.filter(lambda name: name.strip() and name != START and "=>" not in name)
numbers = st.floats(-1e30, 1e30)
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


def scored(method, seed, value):
    """Scores of any magnitude, one of them exactly `value`."""
    model = tiny.model("gpt2")
    scores = cb.attribute(model, tiny.task(model), method)
    means = torch.randn(1, len(scores), generator=torch.Generator().manual_seed(seed)).double() ** 9
    means[0, seed % len(scores)] = value
    return cb.Scores(scores.graph, scores.origin, means, torch.ones(1, dtype=torch.long))


def assert_same(loaded, original):
    assert (loaded.graph, loaded.origin) == (original.graph, original.origin)
    assert_frame_equal(loaded.to_frame(), original.to_frame(), check_exact=True)


@few
@given(st.lists(span_names, min_size=4, max_size=4, unique=True), texts, seeds, numbers, st.integers(0, 700))
def test_scores_and_circuits_come_back(folder, spans, name, seed, value, count):
    scores = scored("peap", seed, value)
    origin = scores.origin.model_copy(update={"task": name})
    scores = replace(scores, graph=replace(scores.graph, spans=tuple(spans)), origin=origin)
    assert_same(cb.load_scores(scores.save(folder / "scores.safetensors")), scores)
    circuit = scores.top(count, prune=False)
    assert_same(cb.load_circuit(circuit.save(folder / "circuit.json")), circuit)


@few
@given(seeds, numbers, st.integers(0, 110))
def test_exports_to_eap_ig_come_back(folder, seed, value, count):
    scores = scored("eap", seed, value)
    circuit = scores.top(count, prune=False)
    path = circuit.save(folder / "exported.json", format="eap-ig")
    assert_same(cb.load_circuit(path), circuit)
    assert_same(cb.load_scores(path), scores)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("free", [False, True])
def test_what_automatic_spans_recorded_comes_back(folder, aligned, free):
    model = tiny.model("gpt2")
    twins = ["t1 w2 w3", "w1 t2 w3", "t1 t2 w3"] if free else ["t1 w2 w3", "t2 w2 w3"]
    task = cb.load_task(pd.DataFrame({"clean": "w1 w2 w3", "corrupted": twins, "answer": " w1"}), model)
    scores = cb.attribute(model, cb.align(model, task) if aligned else task, "peap")
    assert scores.graph.layout.patterns == (() if free else ((0,),))
    for loaded in (
        cb.load_scores(scores.save(folder / "a")),
        cb.load_circuit(scores.top(9).save(folder / "b")),
    ):
        assert vars(loaded.graph.layout) == vars(scores.graph.layout)


@few
@given(seeds, texts, st.lists(texts, min_size=2, max_size=2), texts, numbers)
def test_graphs_come_back(folder, seed, prompt, tokens, label, value):
    graph = random_graph(seed, layers=2, positions=2, features=2)
    weights = graph.weights.index_fill(0, torch.tensor([0]), value or 1.0)
    nodes = graph.nodes.assign(label=label)
    graph = replace(
        graph, nodes=nodes, weights=weights, prompt=prompt, tokens=tuple(tokens), dictionary=label
    )
    loaded = cb.load_graph(graph.save(folder / "graph.json"))
    assert (loaded.prompt, loaded.tokens, loaded.dictionary) == (prompt, tuple(tokens), label)
    assert_frame_equal(loaded.nodes, graph.nodes, check_exact=True)
    assert torch.equal(loaded.to_matrix(), graph.to_matrix())


def dictionary(seed=0, dtype=torch.float32, k=None, hook=INPUT_HOOKS[0]):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"encoder": (5, 3), "encoder_bias": (5,), "decoder": (5, 1, 3), "decoder_bias": (3,)}
    layers = [
        {field: torch.randn(shape, generator=generator).to(dtype) for field, shape in shapes.items()}
        for _ in range(2)
    ]
    return Dictionary([Transcoder(**layer, k=k) for layer in layers], hook, MLP_OUTPUT)


@few
@given(
    seeds,
    st.sampled_from([torch.float64, torch.float32, torch.bfloat16]),
    st.none() | st.integers(1, 5),
    st.sampled_from(INPUT_HOOKS),
    texts,
)
def test_transcoders_come_back(folder, seed, dtype, k, hook, model):
    original = dictionary(seed, dtype, k, hook)
    loaded, name = read(str(write(folder / "transcoders", original, model)), None)
    assert (name, loaded.input_hook, [coder.k for coder in loaded.coders]) == (model, hook, [k, k])
    for ours, theirs in zip(loaded.coders, original.coders, strict=True):
        for field in ("encoder", "encoder_bias", "decoder", "decoder_bias"):
            torch.testing.assert_close(getattr(ours, field), getattr(theirs, field), atol=0, rtol=0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_json_that_an_editor_saved_again_reads_the_same(tmp_path, encoding):
    scores = scored("eap", 0, 1.0)
    origin = scores.origin.model_copy(update={"task": "café.csv"})
    circuit = replace(scores.top(30), origin=origin)
    for load, path in [
        (cb.load_circuit, circuit.save(tmp_path / "a.json")),
        (cb.load_circuit, circuit.save(tmp_path / "b.json", format="eap-ig")),
        (cb.load_scores, circuit.save(tmp_path / "c.json", format="eap-ig")),
        (cb.load_graph, random_graph().save(tmp_path / "d.json")),
    ]:
        expected = load(path).to_frame()
        text = json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True, ensure_ascii=False)
        path.write_text(text, encoding=encoding, newline="\r\n")
        assert_frame_equal(load(path).to_frame(), expected)


def test_json_in_a_legacy_encoding_is_refused_for_that(tmp_path):
    circuit = scored("eap", 0, 1.0).top(30)
    path = replace(circuit, rule={"note": "café"}).save(tmp_path / "circuit.json")
    path.write_text(path.read_text(encoding="utf-8"), encoding="cp1252")
    with pytest.raises(cb.InputError, match="save it as UTF-8"):
        cb.load_circuit(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_that_an_editor_saved_again_reads_the_same(tmp_path, encoding):
    config = write(tmp_path / "set", dictionary(k=2), "café") / "config.yaml"
    config.write_text(config.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    loaded, name = read(str(config.parent), None)
    assert (name, loaded.coders[0].k) == ("café", 2)


def test_a_configuration_of_nested_aliases_is_refused(tmp_path):
    lines = ["a0: &a0 [x]", *(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(9))]
    (tmp_path / "config.yaml").write_text("\n".join([*lines, "model_kind: *a9"]), encoding="utf-8")
    with pytest.raises(cb.InputError, match="aliases"):
        cb.load_transcoders(tmp_path)


def test_nothing_is_saved_under_the_name_of_another_format(tmp_path):
    scores = scored("eap", 0, 1.0)
    for item, name in [
        (scores, "scores.csv"),
        (scores.top(9), "circuit.svg"),
        (random_graph(), "graph.html"),
    ]:
        with pytest.raises(cb.InputError, match=r"End the name in \.(json|safetensors)"):
            item.save(tmp_path / name)
    assert not list(tmp_path.iterdir())
