"""What must hold in every family, and what is special to Pythia: parallel blocks and checkpoints."""

import json

import oracle
import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import circuitbook as cb

OWN_MLP = {f"a{layer}.h{head}->m{layer}" for layer in range(2) for head in range(4)}


@pytest.mark.parametrize("family", [f for f in [*tiny.FAMILIES, *tiny.VARIANTS] if f not in tiny.DISTINCT])
def test_the_families_that_slow_tests_skip_score_and_run_as_the_definition_says(family):
    model, module = tiny.model(family, 1e-4), tiny.transformer(family)
    task = tiny.task(model, n=2)
    scores = cb.attribute(model, task, "peap")
    edges = scores.to_frame().groupby("channel").head(2)["edge"].tolist()
    exact = cb.patch(model, task, edges)["score"].tolist()
    assert [scores[edge] for edge in edges] == pytest.approx(exact, rel=0.01)

    model = tiny.model(family)
    task = tiny.task(model, n=2)
    circuit = tiny.random_circuit(model, task, True, 0.6)
    for runner, naive in [("strict", oracle.circuit_logits), ("paper", oracle.paper_logits)]:
        found = cb.evaluate(model, task, circuit, runner=runner).logits
        assert_close(found, naive(module, task, circuit.edges, True), atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", tiny.DISTINCT[1:])
def test_refinement_consensus_and_views(family):
    model, task, scores = scored(family, "peap")
    refined = cb.refine(model, task, scores, 150, steps=5)
    views = [refined, scores.within(150), scores.greedy(150)]
    agreed = cb.consensus(views)
    assert 0 < refined.size <= 150
    assert set(agreed.union.edges) == set().union(*(view.edges for view in views))
    expected = oracle.circuit_logits(tiny.transformer(family), task[:2], agreed.union.edges, True)
    assert_close(cb.evaluate(model, task[:2], agreed.union).logits, expected, atol=2e-5, rtol=0)
    for view in (cb.views.circuit(agreed.union), cb.views.consensus(agreed)):
        assert f"logits@{task.spans[-1]}" in view._repr_html_()


def scored(family, method="eap"):
    model = tiny.model(family)
    task = tiny.task(model)
    return model, task, cb.attribute(model, task, method)


def test_parallel_blocks_lack_just_the_edges_from_heads_to_their_own_mlp():
    parallel, sequential = (set(scored(f)[2].to_frame()["edge"]) for f in ("gpt_neox", "sequential_neox"))
    assert parallel == sequential - OWN_MLP
    assert sequential > OWN_MLP


def test_an_edge_from_a_head_to_the_mlp_beside_it_is_refused():
    model, task, _ = scored("gpt_neox")
    with pytest.raises(cb.InputError, match="the MLP that runs beside it"):
        cb.patch(model, task, ["a1.h0->m1"])


@pytest.mark.parametrize("method", ["eap", "peap"])
def test_files_remember_parallel_blocks(method, tmp_path):
    _, _, scores = scored("gpt_neox", method)
    circuit = scores.top(60)
    assert cb.load_scores(scores.save(tmp_path / "scores.safetensors")).to_frame().equals(scores.to_frame())
    loaded = cb.load_circuit(circuit.save(tmp_path / "circuit.json"))
    assert loaded == circuit
    assert loaded.edges == circuit.edges
    assert json.loads((tmp_path / "circuit.json").read_text(encoding="utf-8"))["graph"]["parallel"]


def test_parallel_and_sequential_blocks_are_not_mixed_up():
    (parallel, task, ours), (sequential, _, theirs) = scored("gpt_neox"), scored("sequential_neox")
    with pytest.raises(cb.InputError, match=r"another model.*with parallel blocks"):
        cb.evaluate(sequential, task, ours.top(20))
    # The first edge has the same index in both graphs.
    assert len({cb.Circuit.from_edges(m, task, ["input->a0.h0<q>"]) for m in (parallel, sequential)}) == 2
    with pytest.raises(cb.InputError):
        cb.consensus([ours.top(20), theirs.top(20)])


def test_a_revision_selects_configuration_weights_and_tokenizer_and_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, commits = tmp_path / "models--made--pythia", {"main": "a" * 40, "step1": "b" * 40}
    (repository / "refs").mkdir(parents=True)
    modules = {}
    for branch, commit in commits.items():
        (repository / "refs" / branch).write_text(commit, encoding="utf-8")
        config = tiny.config("gpt_neox", max_position_embeddings=64 + len(branch))
        modules[branch] = AutoModelForCausalLM.from_config(config).eval()
        tokenizer = tiny.tokenizer()
        tokenizer.chat_template = branch
        for part in (modules[branch], tokenizer):
            part.save_pretrained(repository / "snapshots" / commit)

    late, early = (cb.load_model("made/pythia", revision=revision) for revision in (None, "step1"))
    task = tiny.task(late)
    for model, branch in [(late, "main"), (early, "step1")]:
        assert (model.revision, model.tokenizer.chat_template) == (commits[branch], branch)
        assert model.weights.max_tokens == 64 + len(branch)
        assert torch.equal(model.weights.token_embedding.cpu(), modules[branch].get_input_embeddings().weight)
    circuit = cb.load_circuit(cb.attribute(early, task, "eap").top(20).save(tmp_path / "circuit.json"))
    assert circuit.origin.revision == commits["step1"]
    with pytest.warns(cb.InputWarning, match="at b+ and is run on made/pythia at a+"):
        cb.evaluate(late, task, circuit)
    with pytest.raises(cb.InputError, match="and the revision"):
        cb.load_model("made/pythia", revision="step2")
