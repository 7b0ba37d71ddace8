"""Hypothesis strategies that damage a file: its bytes, or the values inside its JSON, YAML or tensors."""

import copy
import json
import struct

import safetensors.torch
import torch
import yaml
from hypothesis import strategies as st

SCRAPS = [
    *(mark.encode() for mark in "\"',;|\t\n\r {}[]:#-*&!?=\\0\0é\xa0\ufeff"),
    *(b"\xff", b"\xe9", b"null", b"NaN", b"1e999", b"\\ud800", b"<<: ", b"!!int ", b"!!binary ", b"&a [*a]"),
]
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 7, 2**40, 10**400, 0.5, 1e308, float("nan"), float("inf")),
    *("", " ", "x", "1", "a\nb", "\ud800", "#NAME?", [], [[]], [None], [1, "a"], {}, {"a": {}}),
]


@st.composite
def spliced(draw, content):
    """Cut off, or with a few stretches deleted, repeated or replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.randoms(use_true_random=True)).randint(0, len(content))
        removed = draw(st.sampled_from([0, 0, 1, 1, 2, 5, 30, len(content)]))
        inserted = draw(st.sampled_from([content[start : start + 40], *SCRAPS]) | st.binary(max_size=4))
        content = content[:start] + inserted + content[start + removed :]
    return content


@st.composite
def altered(draw, value):
    """Nested lists and dicts with one value, at any depth, replaced or deleted, or its key renamed."""
    rng = draw(st.randoms(use_true_random=True))
    holder = root = [copy.deepcopy(value)]
    key = 0
    while isinstance(inner := holder[key], dict | list) and inner and rng.random() < 0.9:
        holder, key = inner, rng.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
    change = rng.random()
    if holder is root or change < 0.8:
        holder[key] = rng.choice(ODD_VALUES)
    elif isinstance(holder, dict) and change < 0.9:
        holder[rng.choice(["", "x", "\ud800", f"{key} "])] = holder.pop(key)
    else:
        del holder[key]
    return root[0]


def json_file(content):
    return spliced(content) | altered(json.loads(content)).map(lambda value: json.dumps(value).encode())


def yaml_file(content):
    return spliced(content) | altered(yaml.safe_load(content)).map(lambda value: yaml.dump(value).encode())


TENSOR_CHANGES = [
    lambda tensor: tensor * 0,
    lambda tensor: -tensor,
    lambda tensor: tensor * torch.nan,
    lambda tensor: tensor.flatten()[:0],
    lambda tensor: tensor.flatten()[0],
    lambda tensor: tensor[None],
    *(lambda tensor, to=to: tensor.to(to) for to in (torch.bool, torch.int64, torch.bfloat16)),
]


@st.composite
def tensor_file(draw, content):
    """A safetensors file with damaged bytes, a changed or missing tensor, or other values in our metadata."""
    end = 8 + struct.unpack("<Q", content[:8])[0]
    tensors, metadata = safetensors.torch.load(content), json.loads(content[8:end]).get("__metadata__")
    kind = draw(st.sampled_from(["bytes", "tensor", "metadata" if metadata else "tensor"]))
    if kind == "bytes":
        return draw(spliced(content))
    if kind == "metadata":
        metadata = {"circuitbook": json.dumps(draw(altered(json.loads(metadata["circuitbook"]))))}
    else:
        name, change = draw(st.sampled_from(sorted(tensors))), draw(st.sampled_from([None, *TENSOR_CHANGES]))
        tensor = tensors.pop(name)
        tensors |= {name: change(tensor).clone()} if change else {}
    return safetensors.torch.save(tensors, metadata)
