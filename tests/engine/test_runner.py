import oracle
import pytest
import tiny
import torch
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.batching.reference import run_batches
from circuitbook.evaluation.runner import run_circuit
from circuitbook.evaluation.wiring import wire

families = pytest.mark.parametrize("family", tiny.DISTINCT)
positions = pytest.mark.parametrize("positional", [False, True])
references = pytest.mark.parametrize("reference", ["corrupted", "mean", "zero"])
# transformers takes norms, rotations and softmaxes in float32, even in a float64 model.
LIKE_TRANSFORMERS = {"atol": 2e-5, "rtol": 0}


def logits(model, task, circuit, **options):
    return cb.evaluate(model, task, circuit, **options).logits


@families
@positions
@references
def test_the_full_circuit_is_the_clean_run(family, positional, reference):
    model = tiny.model(family)
    task = tiny.task(model, reference=reference)
    report = cb.evaluate(model, task, tiny.every_edge(model, task, positional))
    expected = tiny.last_logits(tiny.transformer(family), [pair.clean for pair in task.pairs])
    assert_close(report.logits, expected, **LIKE_TRANSFORMERS)
    assert (report.normalized, report.soft, report.hard, report.kl) == pytest.approx((1, 1, 1, 0))


@families
@positions
def test_the_empty_circuit_is_the_corrupted_run(family, positional):
    model = tiny.model(family)
    task = tiny.task(model)
    empty = tiny.every_edge(model, task, positional).complement()
    report = cb.evaluate(model, task, empty)
    expected = tiny.last_logits(tiny.transformer(family), [pair.corrupted for pair in task.pairs])
    assert_close(report.logits, expected, **LIKE_TRANSFORMERS)
    assert (len(empty), empty.size, report.normalized) == pytest.approx((0, 0, 0))


@families
@positions
@references
@pytest.mark.parametrize("share", [0.15, 0.6])
def test_any_circuit_runs_as_the_definition_says(family, positional, reference, share):
    model = tiny.model(family)
    task = tiny.task(model, n=3, reference=reference)
    circuit = tiny.random_circuit(model, task, positional, share)
    expected = oracle.circuit_logits(tiny.transformer(family), task, circuit.edges, positional)
    assert_close(logits(model, task, circuit), expected, **LIKE_TRANSFORMERS)


@families
@positions
@references
def test_pruning_changes_nothing(family, positional, reference):
    model = tiny.model(family)
    task = tiny.task(model, reference=reference)
    circuits = [tiny.random_circuit(model, task, positional, 0.3, seed) for seed in range(6)]
    assert any(0 < len(circuit.prune()) < len(circuit) for circuit in circuits)
    for circuit in circuits:
        assert_close(logits(model, task, circuit.prune()), logits(model, task, circuit))


@families
@positions
@references
def test_batch_size_and_padding_change_no_logit(family, positional, reference):
    model = tiny.model(family)
    task = tiny.task(model, reference=reference)
    assert len({len(pair.clean) for pair in task.pairs}) > 1
    circuit = tiny.random_circuit(model, task, positional, 0.6)
    alone = logits(model, task, circuit, batch_size=1)
    for batch_size in (4, 100):
        assert_close(logits(model, task, circuit, batch_size=batch_size), alone)


@references
@pytest.mark.parametrize("stray", ["input->a0.h1<v>", "a0.h1->logits"])
def test_a_head_on_no_path_stays_out_of_a_shared_scale(reference, stray):
    model = tiny.model("gemma2")
    task = tiny.task(model, n=2, reference=reference)
    path = ["input->a0.h0<v>", "a0.h0->logits"]
    alone, with_stray = (
        logits(model, task, cb.Circuit.from_edges(model, task, edges)) for edges in (path, [*path, stray])
    )
    assert_close(with_stray, alone)


def test_a_mean_reference_needs_no_corrupted_prompts():
    model = tiny.model("llama")
    task = cb.load_task(tiny.prompts(3).drop(columns="corrupted"), model, reference="mean")
    circuit = tiny.random_circuit(model, task, True, 0.5)
    expected = oracle.circuit_logits(tiny.transformer("llama"), task, circuit.edges, True)
    assert_close(logits(model, task, circuit), expected, **LIKE_TRANSFORMERS)


@positions
@pytest.mark.parametrize("family", tiny.DISTINCT)
def test_the_runner_is_differentiable_in_its_gates(positional, family):
    model = tiny.model(family)
    task = tiny.task(model, n=2)
    circuit = tiny.random_circuit(model, task, positional, 0.5)
    batch, _, reference = next(run_batches(model, task, None, None))

    def run(gates):
        return run_circuit(
            model.weights,
            wire(model, circuit.graph, circuit.indices, task.reference, gates),
            batch,
            reference,
        )

    gates = torch.rand(len(circuit), dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(run, gates.requires_grad_(), fast_mode=True, check_undefined_grad=False)
