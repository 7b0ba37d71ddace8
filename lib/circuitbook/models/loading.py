"""Load a model through transformers, and check that our plain weights compute what it computes.

transformers is imported on the first load, and TransformerLens when `model.bridge` is first read.
"""

import copy
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError

from circuitbook.errors import InputError, warn
from circuitbook.imports import collector_paused
from circuitbook.models.copying import copy_of
from circuitbook.models.families import reader_for
from circuitbook.models.families.checkpoint import Checkpoint
from circuitbook.models.forward import forward
from circuitbook.models.hardware import choose_device, choose_dtype
from circuitbook.models.model import Model
from circuitbook.models.precision import warn_if_too_coarse
from circuitbook.models.supported import MERGE, check_config, check_module, name_of, unwrapped
from circuitbook.storage import expanded

# These families were trained without a start token. TransformerLens gives them none either.
NO_START_TOKEN = ("qwen2", "qwen3", "gpt_neox")
OTHER_HEADS = ("Classification", "QuestionAnswering")


@collector_paused()
@torch.inference_mode(False)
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
        dtype: By default float32. A loaded model keeps its own. In half precision, a few prompts are
            compared with float32, and a warning says if that is too coarse for this model.
        revision: A branch, tag or commit on the hub.
        tokenizer: For a model that has none of its own.
    """
    tokenizer = None if tokenizer is None else _checked(tokenizer)
    if isinstance(source, str | os.PathLike):
        return _by_name(os.fspath(source), choose_device(device), choose_dtype(dtype), revision, tokenizer)
    source = unwrapped(source)
    # Whoever holds a bridge has imported TransformerLens.
    lens = sys.modules.get("transformer_lens.model_bridge")
    if lens and isinstance(source, lens.TransformerBridge):
        source = _from_bridge(source, revision, tokenizer)
    elif not isinstance(source, Model):
        source = _from_module(source, device, dtype, revision, tokenizer)
    elif source.tokenizer is None and tokenizer is not None:
        bare = _wrap(source.module, source.name, source.revision, _own(tokenizer), source.given_bridge)
        source = replace(bare, watch=source.watch)
    moved = device and choose_device(device).type != source.device.type
    if moved or (dtype and choose_dtype(dtype) != source.dtype):
        raise InputError(
            f"This model holds {source.dtype} on {source.device}. Load it by name to change that."
        )
    return source


def _by_name(
    name: str, device: torch.device, dtype: torch.dtype, revision: str | None, tokenizer: Any
) -> Model:
    from transformers import AutoModelForCausalLM, PreTrainedConfig
    from transformers.utils import find_adapter_config_file

    if not name.strip():
        raise InputError("The model's name is empty. Give a hub name, such as 'openai-community/gpt2'.")
    location = str(expanded(name)) if name.startswith("~") else name
    # Or, for .bin weights, transformers asks a service to convert the model, and downloads it once more.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    with _explained(name, revision), _quiet():
        # The configuration alone says whether the weights are worth downloading.
        config, _ = PreTrainedConfig.get_config_dict(location, revision=revision)
        # Beside a configuration, transformers applies an adapter or not as peft happens to be installed.
        if (not config or Path(location).is_dir()) and find_adapter_config_file(location, revision=revision):
            raise InputError(f"{name} holds an adapter. Load it with AutoPeftModelForCausalLM. {MERGE}")
        if not config:
            raise OSError("it has no config.json")
        reader_for(config.get("model_type", "unnamed"), name)
        check_config(config, name)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            location, dtype=dtype, revision=revision, attn_implementation="eager", output_loading_info=True
        )
        module, report = loaded
        if report["missing_keys"]:  # transformers has filled them with random numbers
            raise _lacks(name, repr(min(report["missing_keys"])))
    if heads := [each for each in config.get("architectures") or () if each.endswith(OTHER_HEADS)]:
        warn(f"{name} is a {heads[0]}. Its own head is dropped, and it is run as a language model.")
    tokenizer = _saved_tokenizer(location, revision) if tokenizer is None else _own(tokenizer)
    return _wrap(module.to(device), name, _commit(name, revision), tokenizer)


def _from_module(module: Any, device: Any, dtype: Any, revision: str | None, tokenizer: Any) -> Model:
    check_module(module, converted=dtype is not None)
    name = name_of(module)
    reader_for(module.config.model_type, name)
    if module.get_output_embeddings() is None:
        raise InputError(f"{name} has no language-model head. Load it with AutoModelForCausalLM.")
    if tokenizer is not None:
        tokenizer = _own(tokenizer)
    elif module.name_or_path:
        tokenizer = _saved_tokenizer(name, revision)
        _warn_if_resized(module, revision)
    copied = copy_of(module, device and choose_device(device), dtype and choose_dtype(dtype))
    model = _wrap(copied, name, revision, tokenizer)
    model.watch.add(module, model.weights)
    return model


def _from_bridge(bridge: Any, revision: str | None, tokenizer: Any) -> Model:
    check_module(module := bridge.original_model)
    if bridge.tokenizer is not None:
        tokenizer = bridge.tokenizer
    elif tokenizer is not None:
        tokenizer = _own(tokenizer)
    model = _wrap(module, name_of(module), revision, tokenizer, bridge)
    model.watch.add(module, model.weights, bridge)
    return model


def _checked(tokenizer: Any) -> Any:
    from transformers import PreTrainedTokenizerBase

    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise InputError(
            f"tokenizer= is a {type(tokenizer).__name__}. Pass what AutoTokenizer.from_pretrained returns."
        )
    return tokenizer


def _saved_tokenizer(location: str, revision: str | None) -> Any:
    from transformers import AutoTokenizer

    with suppress(OSError, ValueError), _quiet():
        tokenizer = AutoTokenizer.from_pretrained(location, revision=revision)
        # Where the files are missing, transformers makes up one that has only special tokens.
        if len(tokenizer) > len(tokenizer.all_special_ids):
            return _completed(tokenizer)
    raise InputError(
        f"No tokenizer could be loaded from {location!r}. Pass one to cb.load_model as tokenizer=, or put "
        "one in the model's folder with its save_pretrained."
    )


def _warn_if_resized(module: Any, revision: str | None) -> None:
    """The tokenizer under the model's name knows none of the tokens that were added since."""
    from transformers import PreTrainedConfig

    with suppress(OSError):
        config, _ = PreTrainedConfig.get_config_dict(module.name_or_path, revision=revision)
        if (now := module.config.vocab_size) > (saved := config.get("vocab_size", now)):
            warn(
                f"This model has grown from {saved:,} tokens to {now:,}, and gets the tokenizer of "
                f"{module.name_or_path}, which would cut added tokens into pieces. Pass yours as tokenizer=."
            )


def _own(tokenizer: Any) -> Any:
    return _completed(copy.deepcopy(tokenizer))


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
    if start is not None and start >= len(weights.token_embedding):
        warn(
            f"{name} has no embedding for the start token {tokenizer.bos_token!r}, so prompts get none. If "
            "it was trained with one, pass a tokenizer that has it as bos_token."
        )
        start = None
    model = Model(name, revision, architecture, tokenizer, start, weights, module, bridge)
    with torch.autocast(model.device.type, enabled=False):
        _check_against_transformers(model)
    return model


def _lacks(name: str, weight: str) -> InputError:
    return InputError(f"{name} lacks the weight {weight}. Use an unmodified checkpoint.")


@torch.no_grad()
def _check_against_transformers(model: Model) -> None:
    """A variant of a family that we read wrongly would otherwise give wrong circuits in silence."""
    weights, module = model.weights, model.module
    tokens = torch.linspace(0, model.d_vocab - 1, min(6, weights.max_tokens)).long()[None].to(model.device)
    ours = weights.unembed(forward(weights, weights.embed(tokens)).final).log_softmax(-1)
    if not ours.isfinite().all():
        raise InputError(f"{model.name} gives non-finite logits in {model.dtype}. Try dtype='float32'.")
    if warn_if_too_coarse(model):  # two ways of rounding would then differ as two models do
        return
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
    if expanded(name).is_dir():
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
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        callers = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        if torch.load.__code__ in callers:  # it fails with errors of any type
            remedy = (
                "its .bin weights are cut off, damaged or a Git LFS pointer, or hold more than tensors. "
                "Copy or download them again, or write them with the model's save_pretrained"
            )
        elif not isinstance(error, OSError | ValueError | SafetensorError):
            raise
        elif expanded(name).is_dir():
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
