"""A training run: its curves and its weights, and the safetensors file that is also its checkpoint."""

import hashlib
import json
import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from torch import Tensor
from torch.optim import Optimizer

from circuitbook.aliasing import curves
from circuitbook.aliasing.language import Documents
from circuitbook.aliasing.readout import read
from circuitbook.aliasing.setting import Setting
from circuitbook.aliasing.transformer import Transformer
from circuitbook.errors import InputError
from circuitbook.models.hardware import choose_device
from circuitbook.storage import PathLike, expanded, read_bytes, write_atomically

Tensors = dict[str, Tensor]
FORMAT, FORMAT_VERSION = "circuitbook.aliasing", 1
CURVE = ["loss", "answer_loss", "accuracy"]
_GATED = ["sign_fraction", "p_value", "ties", "median_delta", "median_size"]


def probe_documents(setting: Setting) -> Documents:
    """The same for every seed, so that seeds do not differ by their luck with documents."""
    return setting.language.sample(setting.recipe.probe_documents, seed=0)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `train` returns, and what a checkpoint holds.

    Attributes:
        curve: By step: the `loss`, and the `answer_loss` and `accuracy` on that step's batch, before
            learning from it. Documents on which the rules disagree count in `loss` alone.
        probes: By step: the `Readout` on the probe documents.
        diverged_at: The step at which the loss or the logits stopped being finite, or None. The rest then
            describes the run as it was at the probe before.
    """

    setting: Setting
    seed: int
    curve: pd.DataFrame
    probes: pd.DataFrame
    diverged_at: int | None
    # The engine's own
    weights_by_step: dict[int, Tensors] = field(default_factory=dict)
    optimiser_state: Tensors = field(default_factory=dict)

    @property
    def step(self) -> int:
        """The steps taken."""
        return len(self.curve)

    @property
    def snapshots(self) -> list[int]:
        """The steps at which `model` has the weights."""
        return sorted(self.weights_by_step)

    @property
    def status(self) -> str:
        """One of "escaped", "never escaped", "diverged" and "unfinished"."""
        if self.diverged_at is not None:
            return "diverged"
        if self.step < self.setting.recipe.steps:
            return "unfinished"
        return "never escaped" if self.escape_step is None else "escaped"

    @property
    def escape_step(self) -> int | None:
        """The step at which training left the shortcut, if it did."""
        return curves.escape_step(self.curve, self.setting.language.ceiling)

    @property
    def plateau(self) -> curves.Plateau | None:
        """The longest flat stretch of accuracy before the escape, if there is one."""
        return curves.plateau(self.curve, self.setting)

    @property
    def documents(self) -> Documents:
        """The documents that the probes read."""
        return probe_documents(self.setting)

    def model(self, step: int | None = None, *, device: str | torch.device | None = "cpu") -> Transformer:
        """A copy of the model as it was after one of the `snapshots`; by default, after the last step."""
        step = self.step if step is None else step
        if step not in self.snapshots:
            raise InputError(
                f"The run kept no weights at step {step!r}. Choose from {self.snapshots}, or train again "
                "with another `snapshot_every`."
            )
        model = Transformer(self.setting.architecture, len(self.setting.language.vocabulary))
        model.load_state_dict(self.weights_by_step[step])
        return model.to(choose_device(device))

    def summary(self, *, device: str | torch.device | None = "cpu") -> dict[str, Any]:
        """The headline values, with None where there is none. A readout counts only past the gate."""
        last, plateau = self.probes.iloc[-1].to_dict(), self.plateau
        if self.diverged_at is not None:
            last = dict.fromkeys(last) | {"gate": False}
        readout = {name: last[name] if last["gate"] else None for name in _GATED}
        control = read(self.model(device=device), self.documents, control=True) if last["gate"] else None
        gated = self.probes.index[self.probes["gate"]]
        values = {
            "status": self.status,
            "accuracy": last["accuracy"],
            "copy": last["copy"],
            "ceiling": self.setting.language.ceiling,
            "plateau": plateau and plateau.accuracy,
            "plateau_steps": plateau and plateau.last_step - plateau.first_step + 1,
            "escape_step": self.escape_step,
            "gate_step": int(gated[0]) if len(gated) else None,
            "diverged_at": self.diverged_at,
            **readout,
            "control_sign_fraction": control and control.sign_fraction,
            "rarity_answers": last["old_answers"],
            "recency_answers": last["new_answers"],
        }
        return {name: None if isinstance(x, float) and math.isnan(x) else x for name, x in values.items()}

    def save(self, path: PathLike) -> Path:
        """Write the run as safetensors, for `load_run`."""
        return _save(self, path)

    def __repr__(self) -> str:
        return f"Run(seed {self.seed}, {self.step:,} of {self.setting.recipe.steps:,} steps, {self.status})"


def weights_of(model: Transformer) -> Tensors:
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}


def state_of(optimisers: list[Optimizer]) -> Tensors:
    return {
        f"{index}.{parameter}.{name}": tensor.to("cpu", copy=True)
        for index, optimiser in enumerate(optimisers)
        for parameter, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }


def resume(path: Path, setting: Setting, seed: int, model: Transformer, optimisers: list[Optimizer]) -> Run:
    """Read a checkpoint, and put the model and the optimisers back as they were."""
    run = load_run(path)
    if (run.setting, run.seed) != (setting, seed):
        raise InputError(f"{path} has this run's name but holds another. Move it away.")
    model.load_state_dict(run.weights_by_step[run.step])
    states = [optimiser.state_dict() for optimiser in optimisers]
    for key, tensor in run.optimiser_state.items():
        optimiser, parameter, name = key.split(".")
        states[int(optimiser)]["state"].setdefault(int(parameter), {})[name] = tensor.clone()
    for each, state in zip(optimisers, states, strict=True):
        each.load_state_dict(state)
    return run


def checkpoint_name(setting: Setting, seed: int) -> str:
    """A name of its own for each run, so that a whole sweep can share one folder."""
    digest = hashlib.sha256(json.dumps(asdict(setting), sort_keys=True).encode()).hexdigest()
    return f"{digest[:12]}-seed{seed}.safetensors"


def _save(run: Run, path: PathLike) -> Path:
    tensors = {f"optimiser/{name}": tensor for name, tensor in run.optimiser_state.items()}
    for step, weights in run.weights_by_step.items():
        tensors |= {f"weights/{step}/{name}": tensor for name, tensor in weights.items()}
    for kind, frame in (("curve", run.curve), ("probes", run.probes.reset_index())):
        tensors |= {f"{kind}/{name}": torch.tensor(frame[name].to_numpy()) for name in frame}
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "setting": asdict(run.setting),
        "seed": run.seed,
        "diverged_at": run.diverged_at,
        "probes": list(run.probes),
    }
    header["sha256"] = _digest(header, tensors)
    content = safetensors.torch.save(tensors, {"circuitbook": json.dumps(header)})
    return write_atomically(path, content, kind=".safetensors")


def load_run(path: PathLike) -> Run:
    """Read a checkpoint, or what `Run.save` wrote."""
    content = read_bytes(path)
    try:
        tensors = safetensors.torch.load(content)
        with safetensors.safe_open(expanded(path), "pt") as file:
            header = json.loads((file.metadata() or {}).get("circuitbook", "{}"))
        return _rebuild(header, tensors)
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(
            f"Cannot load {path}: it is cut off, damaged or not a training run ({error}). "
            "Copy it again, or move it away to train afresh."
        ) from None


def _rebuild(header: Any, tensors: Tensors) -> Run:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError("it is not a training run. Give a file that aliasing.train or Run.save wrote.")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"its format version, {header['format_version']}, is newer than this Circuitbook reads "
            f"({FORMAT_VERSION}). Upgrade Circuitbook."
        )
    if header.pop("sha256") != _digest(header, tensors):
        raise ValueError("its checksum does not match")
    folders: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in tensors.items():
        folder, _, name = key.rpartition("/")
        folders[folder][name] = tensor
    curve = pd.DataFrame({name: folders["curve"][name].numpy() for name in CURVE})
    probes = pd.DataFrame({name: folders["probes"][name].numpy() for name in ["step", *header["probes"]]})
    return Run(
        TypeAdapter(Setting).validate_python(header["setting"]),
        header["seed"],
        curve.set_axis(pd.RangeIndex(1, len(curve) + 1, name="step")),
        probes.set_index("step"),
        header["diverged_at"],
        {int(name.split("/")[1]): each for name, each in folders.items() if name.startswith("weights/")},
        folders["optimiser"],
    )


def _digest(header: dict[str, Any], tensors: Tensors) -> str:
    """A damaged weight would otherwise resume, silently, to another result."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
