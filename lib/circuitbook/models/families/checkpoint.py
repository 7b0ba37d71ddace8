"""A loaded model's tensors by name, for the families to read."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from circuitbook.errors import InputError
from circuitbook.models import kernels
from circuitbook.models.copying import detached
from circuitbook.models.layers import Linear, Norm, Rotary


class Checkpoint:
    """The tensors share the model's memory but are detached, so no gradient reaches a weight."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.config = module.config
        # TransformerLens wraps each submodule; without its marker the names are those of transformers.
        self.tensors: dict[str, Tensor] = {
            name.replace("._original_component", ""): detached(parameter)
            for name, parameter in module.named_parameters(remove_duplicate=False)
        }

    def linear(self, name: str, *, transposed: bool = False) -> Linear:
        weight = self.tensors[f"{name}.weight"]
        return Linear(weight.T if transposed else weight, self.tensors.get(f"{name}.bias"))

    def split_by_bridge(self, attention: str) -> list[Linear]:
        """A bridge runs on its own q, k and v in place of a fused one, so those are what a user edits."""
        if f"{attention}.q.weight" not in self.tensors:
            return []
        parts = (self.linear(f"{attention}.{channel}") for channel in "qkv")
        return [Linear(part.weight.contiguous(), part.bias) for part in parts]

    def norm(self, name: str, eps: float, *, centred: bool) -> Norm:
        return Norm(self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias"), eps, centred)

    def rotary(self) -> Rotary:
        if self.config.rope_parameters["rope_type"] == "longrope":
            raise InputError("LongRoPE changes its frequencies with the prompt's length. Use another model.")
        module = self.module.base_model.rotary_emb
        return Rotary(module.inv_freq, module.attention_scaling)


def activation(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    from transformers.activations import ACT2FN

    # transformers spells the tanh form out in six slow operations.
    return kernels.gelu_tanh if name == "gelu_new" else ACT2FN[name]
