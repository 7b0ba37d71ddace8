import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from circuitbook.models import kernels


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch was built without oneDNN")
def test_onednn_gives_the_plain_product_and_gradient_on_any_processor(monkeypatch):
    monkeypatch.setattr(kernels, "ONEDNN_PAYS", True)
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 3, 8, requires_grad=True), torch.randn(8, 15)[:, :5].T, torch.randn(5)
    ours, plain = kernels.linear(x, weight, bias), F.linear(x, weight, bias)
    assert_close(ours, plain)
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (ours, plain)))


def test_gelu_and_its_gradient_equal_pytorchs():
    x = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e15, 1e15])]).requires_grad_()
    ours, plain = kernels.gelu_tanh(x), F.gelu(x.double(), approximate="tanh").float()
    assert_close(ours, plain, atol=1e-6, rtol=1e-6)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, plain)))


def refuses(*arguments):
    raise RuntimeError("The operator takes other arguments now.")


@pytest.mark.parametrize("changed", [refuses, lambda x, weight, bias: x @ weight + bias])
def test_a_changed_onednn_operator_is_not_used(monkeypatch, changed):
    assert kernels.onednn_works() == torch.backends.mkldnn.is_available()
    monkeypatch.setattr(kernels, "_onednn_linear", changed)
    assert not kernels.onednn_works()
