from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from frozen_oracle import LAYERS, SOURCE, Frozen, ids, pair, random_transcoders, watch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.graphs import edges, tracing
from engine import tiny

CLOSE = {"atol": 2e-5, "rtol": 1e-5}  # transformers computes some norms and softmaxes in float32
CASES = [
    *((family, None) for family in tiny.CONFIGS),
    ("gpt2", {"reads": "ln2.hook_normalized"}),
    ("gpt2", {"cross": True, "reads": "hook_resid_mid"}),
    ("llama", {"skip": True, "gate": "topk", "reads": "hook_resid_mid"}),
    ("gpt_neox", {"skip": True, "reads": "hook_resid_mid"}),
    ("gemma2", {"gate": "jump", "reads": "ln2.hook_normalized", "writes": "hook_mlp_out"}),
    ("gemma2", {"skip": True}),
    ("gemma2", {"cross": True}),
    ("gemma2", {"cross": True, "gate": "jump", "reads": "hook_resid_mid", "writes": "hook_mlp_out"}),
]


@pytest.fixture(scope="module", params=CASES, ids=str)
def traced(request, tmp_path_factory):
    (family, options), folder = request.param, tmp_path_factory.mktemp("transcoders")
    module, model = pair(family)
    spec = options and random_transcoders(folder, **options)
    graph = cb.trace(model, SOURCE, transcoders=options and folder, features=20, logits=3)
    return graph, Frozen(module, ids(model, SOURCE), graph.nodes, spec)


def test_incoming_edges_and_bias_add_up_to_the_pre_activation(traced):
    graph, frozen = traced
    bias = frozen([0] * len(graph.nodes))
    assert_close(graph.to_matrix().sum(1) + bias, frozen.pre_activations(), **CLOSE)


def test_removing_a_source_changes_each_target_by_its_edge(traced):
    graph, frozen = traced
    count = len(graph.nodes)
    changes = [frozen.pre_activations() - frozen([int(i != s) for i in range(count)]) for s in range(count)]
    assert_close(graph.to_matrix(), torch.stack(changes, dim=1), **CLOSE)


def test_nodes_carry_the_models_activations_and_probabilities(traced):
    graph, frozen = traced
    features, logits = (graph.nodes[graph.nodes["kind"] == kind] for kind in ("feature", "logit"))
    expected = [frozen.activations[n.layer][n.position, n.feature].item() for n in features.itertuples()]
    assert len(features) == 20 and all(expected)
    assert features["activation"].tolist() == pytest.approx(expected, abs=1e-5)
    top = frozen.output.logits[0, -1].softmax(-1).topk(len(logits))
    assert logits["feature"].tolist() == top.indices.tolist()
    assert logits["probability"].tolist() == pytest.approx(top.values.tolist(), abs=1e-5)


@pytest.mark.parametrize(("family", "options"), [CASES[0], *CASES[-6:]], ids=str)
def test_the_features_kept_are_those_of_largest_total_effect(family, options, tmp_path):
    """With every feature in the graph, the sum over paths is a matrix inverse."""
    module, model = pair(family)
    spec = options and random_transcoders(tmp_path, **options)
    whole, part = (cb.trace(model, SOURCE, transcoders=options and tmp_path, features=n) for n in (9999, 15))
    nodes, direct = whole.nodes, whole.to_matrix()
    pre = Frozen(module, ids(model, SOURCE), nodes, spec).pre_activations()
    is_feature = torch.tensor((nodes["kind"] == "feature").to_numpy())
    relative = direct / pre.where(is_feature, torch.inf)[:, None]
    total = direct @ (torch.eye(len(nodes)) - relative).inverse()
    effects = (torch.tensor(nodes["probability"].to_numpy()) @ total.abs()) * is_feature
    assert set(nodes["id"][effects.topk(15).indices.numpy()]) == set(
        part.nodes.query("kind == 'feature'")["id"]
    )


def test_with_every_neuron_no_error_is_left_and_with_none_only_errors():
    model = pair("llama")[1]
    assert cb.trace(model, SOURCE, features=10**6).replacement_score == pytest.approx(1)
    kinds = cb.trace(model, SOURCE, features=0, logits=1).nodes["kind"].value_counts().to_dict()
    assert kinds == {"embedding": 6, "error": 5 * LAYERS, "logit": 1}


def test_only_a_start_token_goes_without_features():
    model = pair("gpt2")[1]
    for each, first in ((model, 1), (replace(model, start_token=None), 0)):
        graph = cb.trace(each, SOURCE)
        assert graph.nodes.query("kind in ('feature', 'error')")["position"].min() == first
        assert graph.tokens == ("<s>",) * first + tuple(SOURCE.split())
    assert cb.trace(model, f"<s> {SOURCE}").tokens == ("<s>", *SOURCE.split())


def test_carrying_few_sources_at_a_time_changes_nothing(monkeypatch, tmp_path):
    random_transcoders(tmp_path, cross=True)
    together = cb.trace(pair("gpt2")[1], SOURCE, transcoders=tmp_path)
    monkeypatch.setattr(edges, "STREAM_VALUES", 100)
    assert_close(cb.trace(pair("gpt2")[1], SOURCE, transcoders=tmp_path).to_matrix(), together.to_matrix())


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_narrower_numbers_and_a_layer_with_nothing_active(dtype, tolerance, tmp_path):
    random_transcoders(tmp_path)
    file = tmp_path / "layer_1.safetensors"
    save_file(
        {key: each.clone() for key, each in load_file(file).items()} | {"b_enc": torch.full((12,), -99.0)},
        file,
    )
    module, model = pair("gemma2")
    narrow = cb.load_model(deepcopy(module).to(getattr(torch, dtype)), tokenizer=tiny.tokenizer())
    graphs = [cb.trace(each, SOURCE, transcoders=tmp_path, logits=[" w2"]) for each in (model, narrow)]
    assert set(graphs[1].nodes.query("kind == 'feature'")["layer"]) == {0, 2}
    exact, rough = (graph.to_matrix()[-1].sum().item() for graph in graphs)
    assert rough == pytest.approx(exact, abs=tolerance)


def test_logits_stop_at_the_probability_or_are_named():
    module, model = pair("gpt2")
    shares = watch(module, ids(model, SOURCE))[0].logits[0, -1].softmax(-1).sort(descending=True).values
    graph = cb.trace(model, SOURCE, features=0, probability=shares[:2].sum().item() + 1e-6)
    assert (graph.nodes["kind"] == "logit").sum() == 3
    named = cb.trace(model, SOURCE, features=0, logits=[" w7", " t2"])
    assert named.nodes["label"].tolist()[-2:] == ["w7", "t2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "gpt2"}, "cb.load_model"),
        ({"prompt": ""}, "empty"),
        ({"prompt": ["w1", "w2"]}, "one text"),
        ({"prompt": "w1 " * 2000}, "Shorten"),
        ({"features": -1}, "features must be"),
        ({"logits": 0}, "logits must be"),
        ({"logits": [3]}, "logits must be"),
        ({"logits": [" w1 w2"]}, "2 tokens"),
        ({"probability": 95}, "probability must be"),
        ({"transcoders": 3}, "folder or a hub name"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        cb.trace(**{"model": pair("gpt2")[1], "prompt": SOURCE} | arguments)


def test_a_graph_too_large_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(tracing, "free_bytes", lambda device: 10**5)
    with pytest.raises(cb.InputError, match="fewer features"):
        cb.trace(pair("gpt2")[1], SOURCE)


def test_a_trailing_space_is_pointed_out():
    with pytest.warns(cb.InputWarning, match="ends in a space"):
        cb.trace(pair("gpt2")[1], "w1 ", features=0)
