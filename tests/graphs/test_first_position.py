"""Qwen has no start token, so its position 0 is a word like any other."""

import pytest
import torch
from frozen_oracle import SOURCE, Frozen, activate, blocks, ids, pair, random_transcoders, watch
from torch.testing import assert_close

import circuitbook as cb
from engine import tiny

OTHER = "t9" + SOURCE[2:]  # differs in the first word alone


@pytest.mark.parametrize("options", [None, {"cross": True}], ids=str)
def test_its_nodes_have_the_effects_of_removing_them(options, tmp_path):
    module, model = pair("qwen2")
    spec = options and random_transcoders(tmp_path, **options)
    graph = cb.trace(model, SOURCE, transcoders=options and tmp_path, features=30)
    first, frozen = graph.nodes.query("position == 0"), Frozen(module, ids(model, SOURCE), graph.nodes, spec)
    assert set(first["kind"]) == {"embedding", "feature", "error"} and graph.tokens[0] == "w3"
    for row in first.index:
        change = frozen.pre_activations() - frozen([int(each != row) for each in graph.nodes.index])
        assert change.abs().max() > 1e-3 or first["layer"][row] == 2  # the last layer reaches nothing
        assert_close(graph.to_matrix()[:, row], change, atol=2e-5, rtol=1e-5)


def test_its_neurons_are_patched():
    module, model = pair("qwen2")
    nodes = cb.trace(model, SOURCE, features=999).nodes.query("position == 0")
    seen, target = watch(module, ids(model, SOURCE))[1], [ids(model, OTHER).tolist()]

    def overwrite(down, inputs):
        return torch.cat([seen[down][0][None, :1], inputs[0][:, 1:]], dim=1)

    handles = [block.down.register_forward_pre_hook(overwrite) for block in blocks(module)[0]]
    expected = tiny.last_logits(module, target)[0]
    for handle in handles:
        handle.remove()
    assert (expected - tiny.last_logits(module, target)[0]).abs().max() > 0.01
    assert_close(cb.patch_nodes(model, SOURCE, OTHER, nodes), expected, atol=1e-5, rtol=1e-5)


def test_its_neurons_are_kept_described_saved_and_drawn(tmp_path):
    model = pair("qwen2")[1]
    graph = cb.describe_features(model, cb.trace(model, "w3", features=20).prune(), ["w3"])
    again = cb.load_graph(graph.save(tmp_path / "graph.json"))
    assert set(again.nodes.query("kind == 'feature'")["responds_to"]) == {"“[w3]”"}
    view = cb.views.graph(again).data
    assert view["columns"] == ["w3"]
    assert {node["title"][-7:] for node in view["nodes"] if node["kind"] == "feature"} == {"at “w3”"}


def test_transcoders_are_trained_and_measured_on_it(tmp_path):
    (module, model), words = pair("qwen2"), tiny.VOCABULARY[2:]
    spec = random_transcoders(tmp_path)
    norm = blocks(module)[0][0].norm2
    inputs = torch.cat([watch(module, ids(model, word))[1][norm][1] for word in words[:4]])
    report = cb.load_transcoders(tmp_path).reconstruction(model, words[:4])
    assert report["active"][0] == activate(spec, 0, inputs).count_nonzero().item() / 4
    trained = cb.train_transcoders(model, words, features=32, active=8, steps=40)
    assert (trained.reconstruction(model, words)["explained"] > 0.3).all()
