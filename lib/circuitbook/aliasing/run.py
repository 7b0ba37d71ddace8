"""A training run: its curves, its weights, and what they amount to."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from circuitbook.aliasing import curves
from circuitbook.aliasing.documents import Documents
from circuitbook.aliasing.model import Transformer
from circuitbook.aliasing.readout import read
from circuitbook.aliasing.setting import Setting
from circuitbook.errors import InputError
from circuitbook.models.hardware import choose_device
from circuitbook.storage import PathLike

Tensors = dict[str, Tensor]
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
    _weights: dict[int, Tensors] = field(default_factory=dict)  # by step
    _optimisers: Tensors = field(default_factory=dict)

    @property
    def step(self) -> int:
        """The steps taken."""
        return len(self.curve)

    @property
    def snapshots(self) -> list[int]:
        """The steps at which `model` has the weights."""
        return sorted(self._weights)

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
        model.load_state_dict(self._weights[step])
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
        from circuitbook.aliasing.files import save_run

        return save_run(self, path)

    def __repr__(self) -> str:
        return f"Run(seed {self.seed}, {self.step:,} of {self.setting.recipe.steps:,} steps, {self.status})"
