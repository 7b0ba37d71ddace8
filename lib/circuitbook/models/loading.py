"""Load a model through transformers, and check that our plain weights compute what it computes.

transformers is imported on the first load, and TransformerLens when `model.bridge` is first read.
"""

import copy
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError

from circuitbook.errors import InputError
from circuitbook.imports import collector_paused
from circuitbook.models.families import reader_for
from circuitbook.models.families.checkpoint import Checkpoint
from circuitbook.models.forward import forward
from circuitbook.models.hardware import choose_device, choose_dtype
from circuitbook.models.model import Model
from circuitbook.models.twins import twin_of

# These families were trained without a start token. TransformerLens gives them none either.
NO_START_TOKEN = ("qwen2", "qwen3", "gpt_neox")


@collector_paused()
def load_model(
    source: Any = "openai-community/gpt2",
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    tokenizer: Any = None,
) -> Model:
    """Load a GPT-2, GPT-NeoX, Llama, Qwen2, Qwen3, OPT or Gemma-2 model.

    Args:
        source: A name on the Hugging Face hub, a folder, a transformers model (which is left as it
            is) or a TransformerLens bridge.
        device: By default CUDA where present, else the CPU. A loaded model stays where it is.
        dtype: By default float32. A loaded model keeps its own.
        revision: A branch, tag or commit on the hub.
        tokenizer: For a model that has none of its own.
    """
    from transformers import PreTrainedModel

    if isinstance(source, str | os.PathLike):
        return _by_name(os.fspath(source), choose_device(device), choose_dtype(dtype), revision, tokenizer)
    if isinstance(source, PreTrainedModel):
        source = _from_module(source, device, dtype, revision, tokenizer)
    # Whoever holds a bridge has imported TransformerLens.
    elif (lens := sys.modules.get("transformer_lens.model_bridge")) and isinstance(
        source, lens.TransformerBridge
    ):
        own_tokenizer = tokenizer if source.tokenizer is None else source.tokenizer
        source = _wrap(source.original_model, _name(source.original_model), revision, own_tokenizer, source)
    if not isinstance(source, Model):
        raise InputError(
            f"Cannot load a model from a {type(source).__name__}. "
            "Give a hub name, a folder, a transformers model or a TransformerLens bridge."
        )
    moved = device and choose_device(device).type != source.device.type
    if moved or (dtype and choose_dtype(dtype) != source.dtype):
        raise InputError(
            f"This model holds {source.dtype} on {source.device}. Load it by name to change that."
        )
    return source


def _name(module: Any) -> str:
    return module.name_or_path or type(module).__name__


def _by_name(
    name: str, device: torch.device, dtype: torch.dtype, revision: str | None, tokenizer: Any
) -> Model:
    from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig

    if not name.strip():
        raise InputError("The model's name is empty. Give a hub name, such as 'openai-community/gpt2'.")
    location = str(Path(name).expanduser()) if name.startswith("~") else name
    with _explained(name, revision), _quiet():
        # The configuration alone says whether the weights are worth downloading.
        config, _ = PreTrainedConfig.get_config_dict(location, revision=revision)
        if not config:
            raise OSError("it has no config.json")
        reader_for(config.get("model_type", "unnamed"), name)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            location, dtype=dtype, revision=revision, attn_implementation="eager", output_loading_info=True
        )
        module, report = loaded
        if report["missing_keys"]:  # transformers has filled them with random numbers
            raise _lacks(name, repr(min(report["missing_keys"])))
        if tokenizer is None:
            tokenizer = AutoTokenizer.from_pretrained(location, revision=revision)
        else:
            tokenizer = copy.deepcopy(tokenizer)
    return _wrap(module.to(device), name, _commit(name, revision), _completed(tokenizer))


def _from_module(module: Any, device: Any, dtype: Any, revision: str | None, tokenizer: Any) -> Model:
    from transformers import AutoTokenizer

    name = _name(module)
    reader_for(module.config.model_type, name)
    if module.get_output_embeddings() is None:
        raise InputError(f"{name} has no language-model head. Load it with AutoModelForCausalLM.")
    if tokenizer is not None:
        tokenizer = _completed(copy.deepcopy(tokenizer))
    elif module.name_or_path:
        with _explained(name, revision):
            tokenizer = _completed(AutoTokenizer.from_pretrained(name, revision=revision))
    twin = twin_of(module, device and choose_device(device), dtype and choose_dtype(dtype))
    return _wrap(twin, name, revision, tokenizer)


def _completed(tokenizer: Any) -> Any:
    """With the special tokens that TransformerLens would give it, so that building a bridge changes none."""
    if tokenizer.bos_token is not None and not getattr(tokenizer, "add_bos_token", False):
        with suppress(ValueError):  # some start tokens cannot be written in a template
            tokenizer.add_bos_token = True
    for role in ("eos_token", "pad_token", "bos_token"):
        if getattr(tokenizer, role) is None:
            setattr(tokenizer, role, tokenizer.eos_token or "<|endoftext|>")
        if getattr(tokenizer, f"{role}_id") is None:
            tokenizer.add_special_tokens({role: getattr(tokenizer, role)})
    return tokenizer


def _wrap(module: Any, name: str, revision: str | None, tokenizer: Any, bridge: Any = None) -> Model:
    architecture = module.config.model_type
    read = reader_for(architecture, name)
    try:
        weights = read(Checkpoint(module))
    except KeyError as missing:
        raise _lacks(name, str(missing)) from None
    starts = architecture not in NO_START_TOKEN if bridge is None else bridge.cfg.default_prepend_bos
    start = tokenizer.bos_token_id if tokenizer is not None and starts else None
    model = Model(name, revision, architecture, tokenizer, start, weights, module, bridge)
    _check_against_transformers(model)
    return model


def _lacks(name: str, weight: str) -> InputError:
    return InputError(f"{name} lacks the weight {weight}. Use an unmodified checkpoint.")


@torch.no_grad()
def _check_against_transformers(model: Model) -> None:
    """A variant of a family that we read wrongly would otherwise give wrong circuits in silence."""
    weights, module = model._weights, model._module
    tokens = torch.linspace(0, model.d_vocab - 1, min(6, weights.max_tokens)).long()[None].to(model.device)
    ours = weights.unembed(forward(weights, weights.embed(tokens)).final).log_softmax(-1)
    if not ours.isfinite().all():
        raise InputError(f"{model.name} gives non-finite logits in {model.dtype}. Try dtype='float32'.")
    training = module.training
    theirs = module.eval()(tokens).logits.to(ours.dtype).log_softmax(-1)
    module.train(training)
    rounding = max(1e-3, 64 * torch.finfo(model.dtype).eps)
    if (ours - theirs).std() > rounding * theirs.std():
        raise InputError(
            f"{model.name} does not compute what a plain {model.architecture} model with its weights does. "
            "Load it by name, with no hooks, adapters, quantisation or compatibility mode."
        )


def _commit(name: str, revision: str | None) -> str | None:
    """The commit that a hub name stood for, since a branch moves."""
    if Path(name).expanduser().is_dir():
        return revision
    cached = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(cached).parent.name if isinstance(cached, str) else revision


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers reports on every harmless extra tensor in a checkpoint."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


@contextmanager
def _explained(name: str, revision: str | None) -> Iterator[None]:
    """Turn the many ways in which loading fails into one line on what to do."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        if Path(name).expanduser().is_dir():
            remedy = f"{cause.rstrip('.')}. It should hold what save_pretrained writes, tokenizer included"
        elif "gated" in cause:
            remedy = "it is gated. Accept its licence on huggingface.co, then run `hf auth login`"
        else:
            remedy = (
                "no such folder, and the hub did not provide it. Check the spelling"
                f"{' and the revision' if revision else ''}, your access to the model and the network "
                "(`circuitbook fetch` downloads models for offline use)"
            )
        raise InputError(f"Cannot load the model {name!r}: {remedy}.") from None
