"""Tokens that a pair has in common are computed once, and that changes no result."""

import warnings

import oracle
import pandas as pd
import pytest
import tiny
import torch
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.batching import batches, reference
from circuitbook.tasks import metrics

# Two prompts begin alike and part, one repeats those tokens after another, and one differs only at its end.
PAIRS = [
    ("w1 w2|w3 w4|w5", "w1 w2 t3 w4 w5"),
    ("w1|w2 w6 w7|w5", "w1 w2 w6 t7 w5"),
    ("w9 w2|w6|w8", "w9 w2 w6 t8"),
    ("w1 w2|w3|w4", "t1 w2 w3 w4"),
]
OPENING = "".join(f"w{i} " for i in range(batches.SHORTEST_OPENING))


def task_with_beginnings(model, opening="", **options):
    rows = [
        {"clean": clean.replace("|", " "), "corrupted": corrupted, "answer": " w1", "distractor": " w2"}
        | dict(zip(["span:a", "span:b", "span:end"], clean.split("|"), strict=True))
        for clean, corrupted in ((opening + a, opening + b) for a, b in PAIRS)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cb.InputWarning)
        return cb.load_task(pd.DataFrame(rows), model, **options)


def test_a_beginning_is_packed_once_and_padding_never():
    model = tiny.model("gpt2")
    batch = batches.make_batch(model, task_with_beginnings(model), range(4))
    packing, real = batch.packing, torch.arange(6) < batch.lengths[:, None]
    assert packing.counts == (7, 2, 4, 4)  # shared: the start, w1 w2 w6, and w9 w2 w6
    for prompts in (batch.clean, batch.corrupted):
        assert torch.equal(packing.unpack(packing.pack(prompts))[real], prompts[real])


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "qwen3"])
@pytest.mark.parametrize("positional", [False, True])
@pytest.mark.parametrize("opening", ["", OPENING], ids=["short", "long"])
def test_circuits_run_as_the_definitions_say_after_a_shared_beginning(family, positional, opening):
    model, module = tiny.model(family), tiny.transformer(family)
    task = task_with_beginnings(model, opening)
    circuit = tiny.random_circuit(model, task, positional, 0.5)
    expected = oracle.circuit_logits(module, task, circuit.edges, positional)
    assert_close(cb.evaluate(model, task, circuit).logits, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "qwen3"])
@pytest.mark.parametrize("method", ["peap", "peap-ig", "fingerprint"])
@pytest.mark.parametrize("opening", ["", OPENING], ids=["short", "long"])
def test_sharing_changes_no_score(family, method, opening, monkeypatch):
    model = tiny.model(family)
    task = task_with_beginnings(model, opening)
    shared = cb.attribute(model, task, method).values
    monkeypatch.setattr(batches, "_shared_tokens", lambda task, pair: int(task.start_token is not None))
    assert shared.abs().max() > 1e-3
    assert_close(shared, cb.attribute(model, task, method, batch_size=1).values, atol=1e-10, rtol=0)


@pytest.fixture
def passes(monkeypatch):
    """The number of tokens in each forward pass."""
    counts, forward = [], reference.forward
    monkeypatch.setattr(
        reference, "forward", lambda w, x, **more: counts.append(x[..., 0].numel()) or forward(w, x, **more)
    )
    return counts


def test_a_long_opening_is_run_once_for_all_batches(passes):
    model = tiny.model("gpt2")
    task = task_with_beginnings(model, OPENING)
    passes.clear()
    cb.attribute(model, task, "peap", batch_size=1)
    assert passes[0] == 1 + batches.SHORTEST_OPENING
    assert max(passes[1:]) == 5


@pytest.mark.parametrize("kind", ["corrupted", "mean"])
def test_kept_runs_change_no_result_and_serve_only_their_own_prompts(kind, passes):
    model = tiny.model("gpt2")
    task = tiny.task(model, reference=kind)
    jobs = [
        lambda: cb.attribute(model, task, "peap-ig").values,
        lambda: cb.attribute(model, task, "peap").values,
        lambda: torch.tensor(cb.ablate(model, task, ["a0.h1", "m1@end"])["score"]),
        lambda: cb.attribute(model, task[::-1], "eap").values,
    ]
    passes.clear()
    alone, passes_alone = [job() for job in jobs], len(passes)
    with reference.keeping_runs():
        assert_close([job() for job in jobs], alone, atol=1e-12, rtol=0)
    assert len(passes) - passes_alone < passes_alone


def test_runs_are_kept_only_inside_the_block_and_within_their_bytes(passes, monkeypatch):
    model = tiny.model("gpt2")
    task = tiny.task(model)

    def passes_of_two_jobs():
        passes.clear()
        for _ in range(2):
            cb.ablate(model, task, ["m0"])
        return len(passes)

    two_jobs = reference.keeping_runs()(passes_of_two_jobs)
    assert (two_jobs(), passes_of_two_jobs()) == (2, 4)
    monkeypatch.setattr(reference, "MOST_KEPT_BYTES", 1000)
    assert two_jobs() == 4


@pytest.mark.parametrize("positional", [False, True])
def test_neighbours_in_a_curve_share_work_and_get_their_own_results(positional):
    model = tiny.model("gpt2")
    task = tiny.task(model)
    whole = tiny.random_circuit(model, task, positional, 0.9)
    circuits = [whole, *(whole.without([node]) for node in whole.nodes[::-3]), whole.without(["m0"])]
    alone = [cb.evaluate(model, task, circuit).metric for circuit in circuits]
    assert len(set(alone)) > 2
    assert cb.faithfulness_curve(model, task, circuits)["metric"].tolist() == pytest.approx(alone, abs=1e-10)


def test_a_pair_that_does_not_differ_gives_no_rounding_noise_as_a_result():
    model = cb.load_model(tiny.transformer("gpt2"), tokenizer=tiny.tokenizer(), dtype="float32")
    frame = tiny.prompts(3, spans=False)
    frame.loc[0, "corrupted"] = frame.loc[0, "clean"]
    with pytest.warns(cb.InputWarning):
        task = cb.load_task(frame, model)
    with pytest.warns(cb.InputWarning, match="Every score is zero"):
        assert not cb.attribute(model, task[0], "peap").values.any()
    with pytest.raises(cb.InputError, match="unchanged"):
        cb.evaluate(model, task[0], cb.attribute(model, task, "eap").top(20))


def test_a_batch_can_be_made_by_hand_to_try_a_metric():
    ids, marks = torch.tensor([[1, 2]]), torch.tensor([[True, False]])
    batch = cb.Batch(torch.tensor([0]), ids, None, torch.tensor([2]), ids, marks, ~marks, marks.float())
    assert metrics.logit_diff(batch.full_logits, batch).tolist() == [1]
