"""Devices, number formats and the memory at hand."""

import platform
import sys
from pathlib import Path

import psutil
import torch

from circuitbook.errors import InputError, unknown

CGROUP = Path("/sys/fs/cgroup")
DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}


def choose_device(requested: str | torch.device | None) -> torch.device:
    """CUDA where present, else the CPU. Apple's MPS is used only on request."""
    if requested is None or requested == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(requested)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError):
        raise InputError(
            f"The device {requested!r} is not available here. Use 'cpu', or 'auto' for CUDA where present."
        ) from None
    return device


def describe(device: torch.device) -> str:
    """The kind of processor. A CPU's vector instructions count, since they decide how sums are rounded."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name} with {torch.backends.cpu.get_cpu_capability()}"


def choose_dtype(requested: str | torch.dtype | None) -> torch.dtype:
    name = "float32" if requested is None else str(requested).removeprefix("torch.")
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    return DTYPES[name]


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min(psutil.virtual_memory().available, _left_in_container())


def _left_in_container() -> int:
    """A container's limit can be far below its machine's memory. Cached files can be dropped."""
    try:
        limit, statistics = ((CGROUP / f"memory.{name}").read_text("ascii") for name in ("max", "stat"))
        return max(0, int(limit) - int(dict(line.split() for line in statistics.splitlines())["anon"]))
    except (OSError, ValueError, KeyError):  # not Linux, or no limit
        return sys.maxsize
