"""Logits are in float32 whatever the weights are in, and a model that half precision ruins says so."""

import pytest
import tiny
import torch
import torch.nn.functional as F
from jobs import EDGES, circuit
from torch.testing import assert_close

import circuitbook as cb
from circuitbook import steering
from circuitbook.models import kernels

pytestmark = pytest.mark.filterwarnings("error::circuitbook.InputWarning")
HALVES = ["bfloat16", "float16"]


def load(module, dtype):
    return cb.load_model(module, dtype=dtype, tokenizer=tiny.tokenizer())


@pytest.fixture(scope="module")
@torch.no_grad()
def far_from_zero():
    """Like GPT-2's, its logits share a large offset, which bfloat16 would round to a multiple of 0.5."""
    module = tiny.transformer.__wrapped__("gpt2")
    module.transformer.ln_f.weight[0], module.transformer.ln_f.bias[0] = 0, 10
    module.lm_head.weight[:, 0] = -10
    module.bfloat16()
    return load(module, "float32"), load(module, "bfloat16")


MEASURES = {
    "patch": lambda model, task: cb.patch(model, task, EDGES)["score"].to_numpy(),
    "ablate": lambda model, task: cb.ablate(model, task, ["a0.h1", "m0", "a1.h2", "m1"])["score"].to_numpy(),
    "evaluate": lambda model, task: cb.evaluate(model, task, circuit(model, task)).logits,
    "paper": lambda model, task: cb.evaluate(model, task, circuit(model, task), runner="paper").logits,
    "steering": lambda model, task: steering.next_logits(model, "w1 w2 w3"),
    "tracing": lambda model, task: (
        cb.trace(model, "w1 w2 w3", logits=[" w1", " w2", " w3", " w4"], features=4)
        .nodes["probability"]
        .dropna()
        .transform("log")
        .to_numpy()
    ),
}


@pytest.mark.parametrize("job", MEASURES)
def test_results_in_bfloat16_are_not_rounded_to_the_logits_steps(far_from_zero, job):
    task = tiny.task(tiny.model("gpt2"), n=1)
    exact, half = (torch.tensor(MEASURES[job](model, task).tolist()) for model in far_from_zero)
    assert_close(half, exact, atol=0.04, rtol=0)


def test_the_product_with_a_narrow_weight_and_its_gradient_are_those_of_float32(monkeypatch):
    monkeypatch.setitem(kernels.WIDENED_AT_A_TIME, "cpu", 24)
    draws = torch.Generator().manual_seed(0)
    x = torch.randn(2, 3, 8, generator=draws, requires_grad=True)
    weight = torch.randn(10, 8, generator=draws).bfloat16()
    ours, theirs = kernels.wide_linear(x, weight), F.linear(x, weight.float())
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (ours, theirs)))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_model_that_half_precision_suits_gets_no_warning(family, dtype):
    assert load(tiny.transformer(family), dtype).dtype == getattr(torch, dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_model_whose_scores_half_precision_ruins_gets_one_warning(dtype):
    """As in Pythia, the attention logits are huge, and all but a little cancels in the softmax."""
    module = tiny.transformer.__wrapped__("gpt_neox")
    for layer in module.gpt_neox.layers:
        layer.attention.query_key_value.bias.data.view(4, 3, 4)[:, 1, 2:] += 5000  # keys, where not rotated
    exact = load(module, "float32")
    with pytest.warns(cb.InputWarning, match=f"{dtype} is too coarse.*dtype='float32'") as caught:
        half = load(module, dtype)
    assert len(caught) == 1
    task = tiny.task(tiny.model("gpt_neox"))
    scores = torch.stack([cb.attribute(model, task, "eap").values for model in (exact, half)])
    assert scores.corrcoef()[0, 1] < 0.9
