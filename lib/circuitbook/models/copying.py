"""Copies of a transformers model over the same memory: one for us, and one for TransformerLens to rewire."""

import copy
from collections import OrderedDict
from typing import Any

import torch

from circuitbook.imports import collector_paused
from circuitbook.models.watch import TABLES, users_hooks


def detached(tensor: torch.Tensor) -> torch.Tensor:
    """Over the same memory. One made under `torch.inference_mode` could take no part in a gradient."""
    if not tensor.is_inference():
        return tensor.detach()
    plain = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return plain.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def copy_of(module: Any, device: torch.device | None = None, dtype: torch.dtype | None = None) -> Any:
    """`module` is left as it is. Its weights are copied only for another device or number format."""

    def converted(parameter: torch.Tensor) -> torch.nn.Parameter:
        values = detached(parameter).to(device, dtype if parameter.is_floating_point() else None)
        return torch.nn.Parameter(values, parameter.requires_grad)

    known: dict[int, Any] = {id(parameter): converted(parameter) for parameter in module.parameters()}
    for name, buffer in module.named_buffers():
        # Rotary frequencies stay in float32, as they do when transformers loads a model.
        wanted = torch.float32 if name.endswith("inv_freq") else dtype
        known[id(buffer)] = buffer.to(device, wanted if dtype and buffer.is_floating_point() else None)
    for part in module.modules():
        # A copy of a user's hook would outlive their removing it.
        if theirs := users_hooks(part):
            for table in (vars(part)[name] for name in TABLES):
                known[id(table)] = OrderedDict(each for each in table.items() if each[0] not in theirs)
    copied = copy.deepcopy(module, known).eval()
    copied.set_attn_implementation("eager")
    return copied


@collector_paused()
def bridge_over(module: Any, tokenizer: Any, name: str) -> Any:
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    # This runs wherever `model.bridge` is first read, so it must neither take on the reader's gradient
    # mode nor draw from their random numbers.
    gpus = [module.device] if module.device.type == "cuda" else []
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(gpus):
        copied = copy_of(module)
        return build_bridge_from_module(
            copied, type(copied).__name__, hf_config=copied.config, tokenizer=tokenizer, model_name=name
        )
