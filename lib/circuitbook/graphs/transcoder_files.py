"""Transcoders in circuit-tracer's layout: a `config.yaml` beside safetensors files.

Tensors are mapped from their files and not read, so a set may be larger than the memory.
"""

import os
import re
import shutil
import traceback
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from circuitbook.errors import InputError, unknown, whole_number
from circuitbook.graphs.dictionaries import INPUT_HOOKS, OUTPUT_HOOKS, Coder, Dictionary, Transcoder
from circuitbook.models.hardware import free_bytes
from circuitbook.safe_yaml import BoundedLoader
from circuitbook.storage import CLOSE_IT, PathLike, expanded

FORMAT_VERSION = 1
CONFIG = "config.yaml"
PER_LAYER, CROSS_LAYER = "transcoder_set", "cross_layer_transcoder"
STEMS = {PER_LAYER: ("layer",), CROSS_LAYER: ("W_enc", "W_dec")}
DEEPEST = 3  # folders between a repository and a set in it
OWN_FILE = re.compile(r"config\.yaml|(layer|W_enc|W_dec)_\d+\.safetensors")
_MAPPED_FROM: weakref.WeakKeyDictionary[Transcoder, Path] = weakref.WeakKeyDictionary()


def read(source: str, revision: str | None) -> tuple[Dictionary, str]:
    """The transcoders in a folder or on the hub, and the name of the model that they were made for."""
    try:
        folder = expanded(source)
        if folder.is_file():
            raise InputError(f"it is a file. Give the folder that holds {CONFIG}.")
        if not (source and folder.is_dir()):
            return _read_folder(_download(source, revision))
        if not _is_set(folder):
            _offer([str(Path(source, each)) for each in _sets_in(folder)])
        return _read_folder(folder)
    except InputError as error:
        # A notebook keeps its last error, whose frames would keep the files mapped.
        traceback.clear_frames(error.__traceback__)
        raise InputError(f"Cannot load the transcoders {source!r}: {error}") from None


def _download(source: str, revision: str | None) -> Path:
    """`source` is `owner/name`, and then perhaps `/folder` and `@revision`."""
    path, _, suffix = source.partition("@")
    parts = re.split("/+", path.rstrip("/"))  # a graph's scan has two slashes before the folder
    repository, inside = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    revision = revision or suffix or None

    def fetch(*patterns: str) -> Path:
        try:
            root = huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=[*patterns]
            )
        except (OSError, ValueError):
            raise InputError(
                "no such folder, and the hub did not provide it. Check the spelling, your access, "
                "the network and the space on your disk."
            ) from None
        return Path(root)

    # The configuration alone says whether the weights are worth downloading.
    if not _is_set(folder := fetch(inside + CONFIG) / inside):
        sets = _sets_in(fetch(CONFIG, f"*/{CONFIG}"))
        sets = [each for each in sets if each.startswith(inside)] or sets
        _offer([f"{repository}/{each}".rstrip("/") + (f"@{revision}" if revision else "") for each in sets])
    names = [CONFIG, *(f"{stem}_*.safetensors" for stem in STEMS[_read_config(folder)["model_kind"]])]
    return fetch(*(inside + name for name in names)) / inside


def _is_set(folder: Path) -> bool:
    """Other programs have a config.yaml too. What else is wrong with one comes out when it is read."""
    try:
        return b"model_kind" in (folder / CONFIG).read_bytes()
    except OSError:
        return False


def _sets_in(root: Path) -> list[str]:
    """The folders that hold a set, from `root`, each with a last slash."""
    files = (file for depth in range(DEEPEST + 1) for file in root.glob("[!.]*/" * depth + CONFIG))
    folders = (file.parent.relative_to(root) for file in files if _is_set(file.parent))
    return sorted("".join(f"{part}/" for part in folder.parts) for folder in folders)


def _offer(names: list[str]) -> None:
    if names:
        listed = "".join(f"\n  {name}" for name in names)
        raise InputError(f"that names no single set. Choose one of these, and give it in its place:{listed}")


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        config = yaml.load((folder / CONFIG).read_bytes(), BoundedLoader)
    except OSError:
        raise InputError(
            f"there is no readable {CONFIG}. It should give model_kind, feature_input_hook and "
            "feature_output_hook, as circuit-tracer's do."
        ) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the others come from tags
        raise InputError(f"{CONFIG} is not YAML ({' '.join(str(error).split())}). Mend it.") from None
    if not isinstance(config, dict):
        raise InputError(f"{CONFIG} does not hold `key: value` lines. Copy it again.")
    version = whole_number("format_version", config.get("format_version", 1), least=1)
    if version > FORMAT_VERSION:
        raise InputError(
            f"its format version, {version}, is newer than this Circuitbook reads ({FORMAT_VERSION}). "
            "Upgrade Circuitbook."
        )
    choices = {
        "model_kind": tuple(STEMS),
        "feature_input_hook": INPUT_HOOKS,
        "feature_output_hook": OUTPUT_HOOKS,
    }
    for key, known in choices.items():
        if key not in config:
            raise InputError(f"{CONFIG} lacks {key}. Set it to one of: {', '.join(known)}.")
        if config[key] not in known:
            raise unknown(key, config[key], known)
    if config.get("activation") not in (None, *(known := ("relu", "jump_relu", "jumprelu", "topk"))):
        raise unknown("activation", config["activation"], known)
    if config.get("k") is not None and config.get("activation") != "topk":
        raise InputError(f"{CONFIG} gives k without `activation: topk`. Add that, or delete k.")
    return config


def _read_folder(folder: Path) -> tuple[Dictionary, str]:
    config = _read_config(folder)
    kind, stem = config["model_kind"], STEMS[config["model_kind"]][0]
    count = sum(bool(OWN_FILE.fullmatch(file.name)) for file in folder.glob(f"{stem}_*.safetensors"))
    if not count:
        remedy = "Check model_kind, and copy the weights here."
        if "transcoders" in config:
            remedy = f"Its {CONFIG} only lists files elsewhere: convert them with circuit-tracer's cache."
        raise InputError(f"there is no {stem}_0.safetensors. {remedy}")
    k = (
        whole_number(f"k in {CONFIG}", config.get("k"), least=1)
        if config.get("activation") == "topk"
        else None
    )
    coders = [_read_layer(folder, kind, layer, count, k) for layer in range(count)]
    if len({(coder.encoder.shape[1], coder.k) for coder in coders}) > 1:
        raise InputError("its layers differ in width or in k. Keep each set in a folder of its own.")
    activation = config.get("activation")
    if activation and any((coder.threshold is not None) != activation.startswith("jump") for coder in coders):
        raise InputError(
            f"{CONFIG} says `activation: {activation}`, and JumpReLU alone has thresholds. "
            "Mend that line, or delete it to let the files decide."
        )
    _MAPPED_FROM.update(dict.fromkeys(coders, folder.resolve()))
    hooks = config["feature_input_hook"], config["feature_output_hook"]
    return Dictionary(coders, *hooks), str(config.get("model_name") or "")


def _layout(kind: str, layer: int) -> dict[str, tuple[str, str]]:
    """The file and the key of each of a layer's tensors."""
    keys = {"encoder": "W_enc", "encoder_bias": "b_enc", "decoder": "W_dec", "decoder_bias": "b_dec"}
    if kind == PER_LAYER:
        keys |= {"threshold": "activation_function.threshold", "skip": "W_skip"}
        return {field: (f"layer_{layer}.safetensors", key) for field, key in keys.items()}
    return {
        field: (f"W_{'dec' if field == 'decoder' else 'enc'}_{layer}.safetensors", f"{key}_{layer}")
        for field, key in (keys | {"threshold": "threshold"}).items()
    }


def _read_layer(folder: Path, kind: str, layer: int, count: int, k: int | None) -> Transcoder:
    layout = _layout(kind, layer)
    files = {name: _tensors(folder / name) for name in dict(layout.values())}
    found = {field: files[name].pop(key) for field, (name, key) in layout.items() if key in files[name]}
    for field, (name, key) in layout.items():
        if field not in found and field not in ("threshold", "skip"):
            raise InputError(f"{name} lacks {key}. Export it in circuit-tracer's layout.")
    for name, rest in files.items():
        if unread := sorted(rest.keys() - {"k"}):  # circuit-tracer repeats k here
            raise InputError(f"{name} holds {unread[0]}, which is no part of this layout. Export it again.")
        if rest and k is None:
            k = whole_number(f"k in {name}", rest["k"].tolist(), least=1)

    features, width = found["encoder_bias"].numel(), found["decoder_bias"].numel()
    shapes = {
        "encoder": (features, width),
        "encoder_bias": (features,),
        "decoder": (features, width) if kind == PER_LAYER else (features, count - layer, width),
        "decoder_bias": (width,),
        "threshold": (features,),
        "skip": (width, width),
    }
    if "threshold" in found and found["threshold"].numel() == 1:
        found["threshold"] = found["threshold"].flatten().expand(features)
    for field, tensor in found.items():
        if tensor.shape != shapes[field] or not tensor.is_floating_point():
            name, key = layout[field]
            raise InputError(
                f"{key} in {name} is {list(tensor.shape)} of {tensor.dtype}, where floats of the shape "
                f"{list(shapes[field])} belong. Check that no layer is missing and no matrix transposed."
            )
    if k is not None and k > features:
        raise InputError(f"k is {k}, and layer {layer} has {features} features. Mend {CONFIG}.")
    if kind == PER_LAYER:
        found["decoder"] = found["decoder"][:, None]
    return Transcoder(**found, k=k)


def _tensors(file: Path) -> dict[str, Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        cause = "is cut off, damaged or not safetensors" if file.exists() else "is missing"
        raise InputError(f"{file.name} {cause} ({error}). Copy it again.") from None


def write(path: PathLike, dictionary: Dictionary, model: str) -> Path:
    kind = CROSS_LAYER if dictionary.cross_layer else PER_LAYER
    config: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model_name": model,
        "model_kind": kind,
        "feature_input_hook": dictionary.input_hook,
        "feature_output_hook": dictionary.output_hook,
    }
    if k := getattr(dictionary.coders[0], "k", None):
        config |= {"activation": "topk", "k": k}
    with _whole_folder(path) as folder:
        (folder / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
        for layer, coder in enumerate(dictionary.coders):
            _write_layer(folder, kind, layer, coder)
    return expanded(path)


def _write_layer(folder: Path, kind: str, layer: int, coder: Coder) -> None:
    files: dict[str, dict[str, Tensor]] = {}
    for field, (name, key) in _layout(kind, layer).items():
        if (tensor := getattr(coder, field)) is not None:
            tensor = tensor[:, 0] if field == "decoder" and kind == PER_LAYER else tensor
            files.setdefault(name, {})[key] = tensor.contiguous()
    for name, tensors in files.items():
        save_file(tensors, folder / name)


def _unmap(folder: Path) -> None:
    """Windows replaces no mapped file, so what was loaded from the folder moves into memory, if it fits."""
    coders = [coder for coder, source in _MAPPED_FROM.items() if source == folder]
    weights = [(coder, *each) for coder in coders for each in vars(coder).items() if torch.is_tensor(each[1])]
    if sum(tensor.nbytes for _, _, tensor in weights) < free_bytes(torch.device("cpu")) / 2:
        for coder, field, tensor in weights:
            object.__setattr__(coder, field, tensor.clone())  # the values stay as they are
        for coder in coders:
            del _MAPPED_FROM[coder]


@contextmanager
def _whole_folder(path: PathLike) -> Iterator[Path]:
    """A folder to fill, which then takes the place of `path`. Only other transcoders are ever replaced."""
    target = Path(os.path.realpath(expanded(path)))
    partial, old = (target.parent / f".{uuid.uuid4().hex}.{state}" for state in ("partial", "old"))
    try:
        held = [file.name for file in target.iterdir()] if target.exists() else []
        if held == [CONFIG] or not all(map(OWN_FILE.fullmatch, held)):  # a lone config.yaml is someone else's
            raise InputError(f"{path} holds other files. Save transcoders in a folder of their own.")
        partial.mkdir(parents=True)
        yield partial
        if target.exists():
            _unmap(target)
            target.rename(old)
        partial.rename(target)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", error)
        in_use = isinstance(error, PermissionError) and partial.exists()
        remedy = f"{CLOSE_IT}, or choose another folder" if in_use else "Choose another folder"
        raise InputError(f"Cannot write {path}: {cause}. {remedy}.") from None
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)
