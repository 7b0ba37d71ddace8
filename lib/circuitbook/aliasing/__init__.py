"""Train small transformers on documents in which "the latest" and "the rarest" always agree, and read out
which of the two they lean to (Liao and Liang, arXiv 2608.24460). Start reading at `language.py`."""

from circuitbook.aliasing.adapters import as_model, as_task
from circuitbook.aliasing.language import Documents, Language
from circuitbook.aliasing.readout import Readout, read
from circuitbook.aliasing.run import Run, load_run
from circuitbook.aliasing.setting import Setting
from circuitbook.aliasing.training import train
from circuitbook.aliasing.transformer import Transformer

__all__ = [
    "Documents",
    "Language",
    "Readout",
    "Run",
    "Setting",
    "Transformer",
    "as_model",
    "as_task",
    "load_run",
    "read",
    "train",
]
