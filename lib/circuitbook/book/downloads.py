"""`circuitbook fetch`: the models, downloaded ahead of time.

Each file is asked for by name, as loading does, since a mirror may serve a model's files and not their list.
"""

import json
from contextlib import suppress
from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from circuitbook.book.sources import Book
from circuitbook.errors import InputError
from circuitbook.storage import no_room

# A repository may hold its weights in several forms. transformers loads the first of these that it finds.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def models_used(book: Book) -> list[str]:
    """Each notebook's default `model`, and the `models` in its metadata."""
    names = [n for nb in book.contents for n in (nb.defaults.get("model"), *nb.settings.get("models", []))]
    return [name for name in dict.fromkeys(names) if name]


def fetch(model: str) -> Path:
    """Download a model into the Hugging Face cache, and return its folder there."""
    if Path(model, "config.json").is_file():
        return Path(model)
    try:
        config = Path(hf_hub_download(model, "config.json"))
        with suppress(errors.EntryNotFoundError):
            hf_hub_download(model, "generation_config.json")
        _tokenizer(model)
        _weights(model)
    except InputError:
        raise
    except Exception as error:  # the errors of the hub's HTTP library share no base with its own
        if full := no_room(error, f"{model} to the Hugging Face cache, which HF_HOME sets"):
            raise InputError(full) from None
        raise InputError(f"Cannot fetch {model}: {_remedy(error)}") from None
    return config.parent


def _tokenizer(model: str) -> None:
    """Only its class knows a tokenizer's files, so it is loaded. That brings the chat template too."""
    from transformers import AutoTokenizer

    with suppress(ValueError, ImportError):  # the model has none, or none that this installation can build
        AutoTokenizer.from_pretrained(model, trust_remote_code=False)


def _weights(model: str) -> None:
    for name in WEIGHTS:
        try:
            file = Path(hf_hub_download(model, name))
        except errors.EntryNotFoundError:
            continue
        if file.suffix == ".json":
            for shard in sorted(set(json.loads(file.read_bytes())["weight_map"].values())):
                hf_hub_download(model, shard)
        return
    raise InputError(f"Cannot fetch {model}: found no PyTorch weights. Check the name and the network.")


def _remedy(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on its Hugging Face page, then run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "there is no such model. Check the name, or run `hf auth login` if it is private."
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror} ({error.filename}). Set HF_HOME to another folder."
    return "the hub did not serve it. Check the name and the network, and that HF_HUB_OFFLINE is not set."
