import itertools
import math
from dataclasses import replace

import pytest
import tiny
import torch

import circuitbook as cb
from circuitbook.circuits import selection
from circuitbook.evaluation import refinement
from circuitbook.evaluation.refinement import _answer_loss, _draw_gates, _expected_size, _meet_budget
from circuitbook.tasks.metrics import Batch

pytestmark = pytest.mark.filterwarnings("ignore:.*(chance|noise):circuitbook.InputWarning")


@pytest.fixture(scope="module")
def setting():
    model = tiny.model("gpt2")
    return model, *tiny.task(model, n=96).split()


@pytest.mark.parametrize(("method", "size"), [("peap-ig", 60), ("eap-ig", 250)])
def test_a_refined_circuit_fits_and_beats_its_start_on_new_prompts(setting, method, size):
    model, find, test = setting
    scores = cb.attribute(model, find, method)
    circuit = cb.refine(model, find, scores, size, steps=120)
    assert circuit == circuit.prune()
    assert 0.7 * size < circuit.size <= size
    assert cb.evaluate(model, test, circuit).kl < 0.9 * cb.evaluate(model, test, scores.within(size)).kl


def test_matching_the_answer_brings_the_logit_difference_closer_to_the_models(setting):
    model, find, test = setting
    scores = cb.attribute(model, find, "peap-ig")
    circuit = cb.refine(model, find, scores, 60, match="answer", steps=120)
    refined, ranked = (cb.evaluate(model, test, each).per_prompt for each in (circuit, scores.within(60)))
    assert circuit.size <= 60 and circuit.rule["match"] == "answer"
    assert (refined["metric"] - refined["full"]).abs().mean() < (
        ranked["metric"] - ranked["full"]
    ).abs().mean()
    with pytest.raises(cb.InputError, match="answer"):
        cb.refine(model, find, scores, 60, match="answers")


def test_the_answer_loss_is_its_closed_form():
    model, circuit = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([[0.25, 0.5, 0.25]])
    first, second, _ = torch.eye(3, dtype=torch.bool)[:, None]
    batch = Batch(*[None] * 5, answers=first, distractors=second, full_logits=model.log() + 7)
    plain = math.log(2) / 4 + refinement.TOP_TOKEN_WEIGHT * math.log(4)
    lead = refinement.LOGIT_DIFF_WEIGHT * math.log(4) ** 2  # log 2 in the model, −log 2 in the circuit
    assert _answer_loss(circuit.log(), batch) == pytest.approx(plain + lead, rel=1e-5)
    alone = replace(batch, distractors=first & second)
    assert _answer_loss(circuit.log(), alone) == pytest.approx(plain, rel=1e-5)


def test_refinement_works_where_heads_share_a_scale():
    model = tiny.model("gemma2")
    find, test = tiny.task(model, n=96).split()
    scores = cb.attribute(model, find)
    circuit = cb.refine(model, find, scores, 150, steps=100)
    assert circuit.size <= 150
    assert cb.evaluate(model, test, circuit).kl < 0.9 * cb.evaluate(model, test, scores.within(150)).kl


def test_the_seed_decides_the_circuit_and_is_saved_with_it(setting, tmp_path):
    model, find, _ = setting
    scores = cb.attribute(model, find)
    with torch.no_grad():
        first, again, other = (cb.refine(model, find, scores, 80, steps=15, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert cb.load_circuit(other.save(tmp_path / "circuit.json")).rule["seed"] == 1


def test_budgets_that_leave_no_choice(setting):
    model, find, _ = setting
    scores = cb.attribute(model, find)
    assert len(cb.refine(model, find, scores, 0)) == 0
    assert cb.evaluate(model, find, cb.refine(model, find, scores, 1e6)).kl == pytest.approx(0)


@pytest.mark.parametrize(("method", "noise"), [("eap", 1), ("peap", 1), ("peap", 0.4)])
def test_the_budget_is_the_mean_size_of_the_circuits_drawn(setting, method, noise):
    circuit = cb.attribute(*setting[:2], method).top(100, prune=False)
    graph, pool, generator = circuit.graph, circuit.indices, torch.Generator().manual_seed(0)
    logits, budget = torch.randn(len(pool), generator=generator).double(), circuit.size / 4
    _meet_budget(logits, _expected_size(graph, pool), budget, noise)
    sizes = [selection.size(graph, pool[_draw_gates(logits / noise, generator) > 0.5]) for _ in range(1000)]
    assert sum(sizes) / len(sizes) == pytest.approx(budget, rel=0.03)


@pytest.mark.parametrize(
    ("name", "value"), list(itertools.product(["size", "steps", "batch_size"], [-1, "8"]))
)
def test_bad_arguments_are_explained(setting, name, value):
    model, find, _ = setting
    with pytest.raises(cb.InputError, match=f"{name} must be"):
        cb.refine(model, find, cb.attribute(model, find, "random"), **{"size": 10, name: value})
