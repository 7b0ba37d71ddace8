import json
import re
from dataclasses import replace

import pandas as pd
import pytest
import torch
import yaml
from frozen_oracle import SOURCE, activate, blocks, ids, pair, random_transcoders, watch
from safetensors.torch import save_file
from transformers import GPT2Config, GPT2LMHeadModel

import circuitbook as cb
from circuitbook.graphs import texts
from engine import tiny

TEXTS = ["w7 w8 w9 w2 w6 w0", "t1 w2 t3", "w3 w1 w11 w12", "w13 t5 t6 t7 w15", "t1 w2 t3"]
COLUMNS = ["top_word", "responds_to", "promotes"]


def features_of(graph):
    found = list(graph.nodes.query("kind == 'feature'").itertuples())
    assert found
    return found


def quoted(text):
    return re.findall("“(.*?)”", text)


def places_by_hand(activations):
    """From each text's activations, one for each of its words. A shared opening is one place."""
    places = {}
    for text, values in activations.items():
        words = text.split()
        places |= {tuple(words[: at + 1]): value for at, value in enumerate(values[-len(words) :].tolist())}
    best = [words for words in sorted(places, key=places.get, reverse=True)[:3] if places[words] > 0]
    return [" ".join([*words[-4:-1], f"[{words[-1]}]"]) for words in best]


@torch.no_grad()
def promoted_by_hand(module, direction):
    norm = blocks(module)[1]
    logits = module.get_output_embeddings().weight @ (norm(direction) - norm(0 * direction))
    return [tiny.VOCABULARY[token] for token in logits.topk(4).indices]


@pytest.fixture(scope="module")
def described():
    model = pair("gpt2")[1]
    return cb.describe_features(model, cb.trace(model, SOURCE, features=40), TEXTS)


@pytest.mark.filterwarnings("error::circuitbook.InputWarning")
@pytest.mark.parametrize("family", tiny.DISTINCT)
def test_neurons_are_described_as_hooks_on_transformers_would(family, monkeypatch):
    monkeypatch.setattr(texts, "BATCH_TOKENS", 12)  # so that the best places come from several batches
    module, model = pair(family)
    graph = cb.describe_features(model, cb.trace(model, SOURCE, features=30), TEXTS)
    seen = {text: watch(module, ids(model, text))[1] for text in [SOURCE, *TEXTS]}
    for node in features_of(graph):
        block = blocks(module)[0][node.layer]
        sign = -1 if node.activation < 0 else 1
        side = sign if family in ("gemma2", "qwen3") else 1
        places = places_by_hand(
            {text: side * run[block.down][0][:, node.feature] for text, run in seen.items()}
        )
        assert quoted(node.responds_to) == places
        assert node.top_word == (places[0].split()[-1].strip("[]") if places else "")
        direction = sign * (block.down.weight if family == "gpt2" else block.down.weight.T)[node.feature]
        direction = block.after[1](direction) if block.after else direction
        assert quoted(node.promotes) == promoted_by_hand(module, direction)
    assert (graph.nodes.query("kind != 'feature'")[COLUMNS] == "").all(axis=None)


def test_a_cross_layer_feature_promotes_the_sum_of_what_it_writes(tmp_path):
    module, model = pair("gpt2")
    spec = random_transcoders(tmp_path, cross=True, gate="topk")
    graph = cb.trace(model, SOURCE, transcoders=tmp_path, features=30)
    seen = {text: watch(module, ids(model, text))[1] for text in [SOURCE, *TEXTS]}
    for node in features_of(cb.describe_features(model, graph, TEXTS, transcoders=tmp_path)):
        norm = blocks(module)[0][node.layer].norm2
        values = {
            text: activate(spec, node.layer, run[norm][1])[:, node.feature] for text, run in seen.items()
        }
        assert quoted(node.responds_to) == places_by_hand(values)
        direction = spec.layers[node.layer]["W_dec"][node.feature].sum(0)
        assert quoted(node.promotes) == promoted_by_hand(module, direction)


@torch.no_grad()
def test_features_that_were_built_to_mean_something(gpt2, tmp_path):
    """With attention silenced, each detects one token and writes another. The texts are the default ones."""
    meanings = {" Paris": " cheese", " November": " winter", " dragon": " gold", "qu": " why"}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = GPT2LMHeadModel(GPT2Config(n_embd=64, n_layer=1, n_head=1))
    module.transformer.wpe.weight.zero_(), module.transformer.h[0].attn.c_proj.weight.zero_()
    model, embedding = cb.load_model(module, tokenizer=gpt2.tokenizer), module.transformer.wte.weight
    reads, writes = (
        embedding[gpt2.tokenizer.encode("".join(each), add_special_tokens=False)]
        for each in (meanings, meanings.values())
    )
    layer = {"W_enc": reads / reads.square().sum(1, keepdim=True), "b_enc": torch.full((4,), -0.9)}
    save_file(layer | {"W_dec": writes, "b_dec": torch.zeros(64)}, tmp_path / "layer_0.safetensors")
    hooks = {"feature_input_hook": "hook_resid_mid", "feature_output_hook": "mlp.hook_out"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"model_kind": "transcoder_set"} | hooks))

    graph = cb.trace(model, "Is a dragon in Paris in November? Pourquoi?", transcoders=tmp_path)
    found = features_of(cb.describe_features(model, graph, transcoders=tmp_path))
    assert [quoted(node.promotes)[0] for node in found] == ["gold", "cheese", "winter", "why"]
    assert [node.top_word for node in found[:3]] == ["dragon", "Paris", "November"]
    assert found[3].top_word.lower() == "pourquoi"
    assert "ne sais pas pour[qu]oi" in quoted(found[3].responds_to)
    assert set(quoted(found[1].responds_to)) == {"a dragon in [Paris]", "7:45 and reached [Paris]"}


def test_descriptions_travel(described, tmp_path):
    expected = described.nodes.set_index("id")[["label", *COLUMNS]]
    saved = described.prune().save(tmp_path / "graph.json")
    again = cb.load_graph(cb.load_graph(saved).save(tmp_path / "again.json"))
    for part in (again, cb.consensus(described, 3).core, cb.consensus([described, again]).union):
        kept = part.nodes.set_index("id")[expected.columns]
        pd.testing.assert_frame_equal(kept, expected.loc[kept.index])
    node = next(node for node in features_of(again) if node.top_word)
    for path in (saved, tmp_path / "again.json"):
        clerps = {each["node_id"]: each["clerp"] for each in json.loads(path.read_bytes())["nodes"]}
        assert clerps[node.id] == f"on “{node.top_word}”; promotes {node.promotes}"
    pooled = cb.consensus([described, again], match="pool").union
    assert not set(COLUMNS) & set(pooled.nodes)


def test_a_files_labels_stay_and_its_old_descriptions_do_not(described, tmp_path):
    content = json.loads(described.save(tmp_path / "graph.json").read_bytes())
    named = next(each for each in content["nodes"] if each["clerp"].startswith("on “"))
    named["clerp"] = "cats"
    (tmp_path / "graph.json").write_text(json.dumps(content))
    anew = cb.describe_features(pair("gpt2")[1], cb.load_graph(tmp_path / "graph.json"), ["t9 t10 t11 t12"])
    assert not anew.nodes["top_word"].equals(described.nodes["top_word"])
    saved = json.loads(anew.save(tmp_path / "anew.json").read_bytes())
    clerps = {each["node_id"]: each["clerp"] for each in saved["nodes"]}
    assert clerps.pop(named["node_id"]) == "cats"
    assert all(node.top_word in clerps.get(node.id, node.top_word) for node in features_of(anew))
    assert [node.label for node in features_of(cb.load_graph(tmp_path / "anew.json")) if node.label] == [
        "cats"
    ]


def test_the_views_say_what_was_measured(described):
    nodes = described.nodes.set_index("id")
    for view in (cb.views.graph(described), cb.views.consensus(cb.consensus(described, 3))):
        assert "A pill is a neuron, and shows the word that it responds to most" in view.data["hint"]
        drawn = next(each for each in view.data["nodes"] if each["label"].startswith("“"))
        node = nodes.loc[drawn["name"]]
        assert drawn["label"] == f"“{node.top_word}”"
        assert drawn["title"] == f"a neuron in layer {node.layer}, at “{SOURCE.split()[node.position - 1]}”"
        assert drawn["note"].split("\n") == [
            f"responds to {node.responds_to}",
            f"promotes {node.promotes}",
            f"neuron {node.feature}, activation {node.activation:.3g} here",
        ]


def test_a_graph_without_features():
    model = pair("gpt2")[1]
    graph = cb.describe_features(model, cb.trace(model, SOURCE, features=0), TEXTS)
    assert (graph.nodes[COLUMNS] == "").all(axis=None)


def test_the_wrong_model_or_dictionary_is_noticed(described, tmp_path):
    model = pair("gpt2")[1]
    random_transcoders(tmp_path)
    with pytest.raises(cb.InputError, match="Pass it as transcoders="):
        cb.describe_features(model, cb.trace(model, SOURCE, transcoders=tmp_path), TEXTS)
    with pytest.raises(cb.InputError, match="There is no feature"):
        cb.describe_features(model, described, TEXTS, transcoders=tmp_path)
    with pytest.warns(cb.InputWarning, match="may describe other features"):
        cb.describe_features(model, replace(described, prompt="t1 t2 t3 t4 t5"), TEXTS)
    with pytest.raises(cb.InputError, match="must be a list of texts"):
        cb.describe_features(model, described, "w1 w2")
    with pytest.raises(cb.InputError, match="must be an attribution graph"):
        cb.describe_features(model, described.nodes)
