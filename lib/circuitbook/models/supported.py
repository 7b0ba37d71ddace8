"""Which models can be read as plain weights, and what to pass in place of the others."""

from collections.abc import Mapping
from typing import Any

import torch

from circuitbook.errors import InputError
from circuitbook.models.hardware import DTYPES

ACCEPTED = "Give a hub name, a folder, a transformers model or a TransformerLens bridge over one."
MERGE = "Merge it with peft's merge_and_unload(), and pass the model that this returns."


def unwrapped(source: Any) -> Any:
    """The model inside what torch.compile or data parallelism returns."""
    if isinstance(source, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(source.module)
    if isinstance(source, torch.nn.Module) and "_orig_mod" in dict(source.named_children()):
        return unwrapped(source.get_submodule("_orig_mod"))
    return source


def check_config(config: Mapping[str, Any], name: str) -> None:
    if config.get("quantization_config"):
        raise _quantized(name)


def check_module(module: Any, converted: bool = False) -> None:
    """`converted` says that every weight is about to be given one number format."""
    from transformers import PreTrainedModel

    parts = list(module.modules()) if isinstance(module, torch.nn.Module) else []
    homes = [type(part).__module__ for part in parts]
    if any(home.startswith("peft.") for home in homes):
        raise InputError(f"This model has an adapter, whose weights are apart from its own. {MERGE}")
    if not isinstance(module, PreTrainedModel):
        raise InputError(f"Cannot load a model from a {type(module).__name__}. {ACCEPTED}")
    name, weights = name_of(module), dict(module.named_parameters())
    check_config(vars(module.config), name)
    if any(".quantized." in home for home in homes) or not all(map(_is_plain, weights.values())):
        raise _quantized(name)
    devices = sorted({str(weight.device) for weight in weights.values()})
    if len(devices) > 1 or devices == ["meta"]:
        where = "offloaded or not yet loaded" if "meta" in devices else f"spread over {', '.join(devices)}"
        raise InputError(
            f"Weights of {name} are {where}, and Circuitbook needs them all on one device. Load it without "
            "device_map, or pass its name with device=, and with dtype='bfloat16' if memory is short."
        )
    if any(path.endswith("_orig") or ".parametrizations." in path for path in weights):
        raise InputError(
            f"{name} computes some weights as it runs. Make them permanent with torch's prune.remove or "
            "parametrize.remove_parametrizations, and pass it again."
        )
    formats = sorted({str(weight.dtype) for weight in weights.values() if weight.ndim > 1})
    if len(formats) > 1 and not converted:
        raise InputError(f"{name} mixes {' and '.join(formats)}. Call its .float(), and pass it again.")


def name_of(module: Any) -> str:
    return module.name_or_path or type(module).__name__


def _is_plain(weight: torch.Tensor) -> bool:
    """Libraries that quantize or shard weights give them a class of their own."""
    return weight.dtype in DTYPES.values() and type(weight) in (torch.nn.Parameter, torch.Tensor)


def _quantized(name: str) -> InputError:
    return InputError(
        f"{name} is quantized, or its weights are no plain tensors. Pass the name of the model that it was "
        "made from, with dtype='bfloat16' if memory is short."
    )
