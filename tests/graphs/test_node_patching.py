import pandas as pd
import pytest
import torch
from frozen_oracle import SOURCE, TARGET, activate, blocks, ids, pair, random_transcoders, read, watch
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.graphs import feature_patching
from engine import tiny

CLOSE = {"atol": 1e-5, "rtol": 1e-5}


def hooked_logits(module, model, handles):
    logits = tiny.last_logits(module, [ids(model, TARGET).tolist()])[0]
    for handle in handles:
        handle.remove()
    return logits


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_neurons_are_patched_as_hooks_on_transformers_would(family):
    module, model = pair(family)
    graph, (_, seen) = cb.trace(model, SOURCE, features=30), watch(module, ids(model, SOURCE))
    downs = [block.down for block in blocks(module)[0]]

    def overwrite(down, inputs):
        live = inputs[0].clone()
        for node in graph.nodes.query(f"kind == 'feature' and layer == {downs.index(down)}").itertuples():
            live[..., node.position, node.feature] = seen[down][0][node.position, node.feature]
        return live

    expected = hooked_logits(module, model, [down.register_forward_pre_hook(overwrite) for down in downs])
    assert_close(cb.patch_nodes(model, SOURCE, TARGET, graph), expected, **CLOSE)
    assert (expected - hooked_logits(module, model, [])).abs().max() > 0.01


@pytest.mark.parametrize("writes", ["mlp.hook_out", "hook_mlp_out"])
@pytest.mark.parametrize("cross", [False, True])
def test_a_transcoders_features_are_patched_through_their_decoders(cross, writes, tmp_path):
    module, model = pair("gemma2")
    spec = random_transcoders(tmp_path, cross=cross, gate="jump", reads="hook_resid_mid", writes=writes)
    graph = cb.trace(model, SOURCE, transcoders=tmp_path, features=25)
    added, handles = torch.zeros(3, 6, 16, dtype=torch.float64), []
    for i, block in enumerate(blocks(module)[0]):

        def note(_, inputs, i=i, block=block):
            live = activate(spec, i, read(block, spec.reads, inputs[0][0]))
            for node in graph.nodes.query(f"kind == 'feature' and layer == {i}").itertuples():
                write = spec.layers[i]["W_dec"][node.feature] * (
                    node.activation - live[node.position, node.feature]
                )
                added[i : i + len(write), node.position] += write

        place = block.down if writes == "mlp.hook_out" else block.after[1]
        handles.append(block.norm2.register_forward_pre_hook(note))
        handles.append(place.register_forward_hook(lambda _, __, output, i=i: output + added[i]))
    expected = hooked_logits(module, model, handles)
    assert_close(cb.patch_nodes(model, SOURCE, TARGET, graph, transcoders=tmp_path), expected, **CLOSE)


def test_many_sets_give_what_each_gives_alone(monkeypatch):
    module, model = pair("gpt2")
    nodes = cb.trace(model, SOURCE, features=30).nodes
    sets = [nodes[:20], nodes[:0], pd.concat([nodes, nodes]), nodes[20:], nodes]
    monkeypatch.setattr(feature_patching, "BATCH_TOKENS", 12)
    together = cb.patch_nodes(model, SOURCE, TARGET, sets)
    assert_close(together, torch.stack([cb.patch_nodes(model, SOURCE, TARGET, each) for each in sets]))
    assert_close(together[1], hooked_logits(module, model, []), **CLOSE)
    assert_close(together[2], together[4])


def test_a_graph_on_other_features_is_noticed(tmp_path, recwarn):
    model = pair("gpt2")[1]
    cb.patch_nodes(model, TARGET, SOURCE, cb.trace(model, SOURCE, features=30))
    assert not recwarn
    random_transcoders(tmp_path)
    with pytest.warns(cb.InputWarning, match="not those of neurons"):
        cb.patch_nodes(model, SOURCE, TARGET, cb.trace(model, SOURCE, transcoders=tmp_path))


def one(**changes):
    return pd.DataFrame([{"layer": 0, "position": 1, "feature": 2} | changes])


@pytest.mark.parametrize(
    ("target", "nodes", "message"),
    [
        ("w1 w2", one(), "line up"),
        (TARGET, ["0_2_1"], "select by id"),
        (TARGET, [], "no sets"),
        (TARGET, one(layer=3), "in layer 3"),
        (TARGET, one(position=-1), "position -1"),
        (TARGET, one(feature=64), "no feature 64"),
        (TARGET, one(feature=1.5), "no feature 1.5"),
    ],
)
def test_bad_nodes_are_explained(target, nodes, message):
    with pytest.raises(cb.InputError, match=message):
        cb.patch_nodes(pair("gpt2")[1], SOURCE, target, nodes)
