"""What must hold in every family, and what is special to parallel blocks."""

import json

import oracle
import pytest
import tiny
from torch.testing import assert_close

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
