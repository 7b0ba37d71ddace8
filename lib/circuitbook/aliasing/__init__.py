"""Train small transformers on documents in which "the latest" and "the rarest" always agree, and read out
which of the two they lean to (Liao and Liang, arXiv 2608.24460). Start reading at `language.py`."""

from circuitbook.aliasing.documents import Documents
from circuitbook.aliasing.engine import as_model
from circuitbook.aliasing.files import load_run
from circuitbook.aliasing.language import Language
from circuitbook.aliasing.model import Transformer
from circuitbook.aliasing.readout import Readout, read
from circuitbook.aliasing.run import Run
from circuitbook.aliasing.setting import Setting
from circuitbook.aliasing.task import as_task
from circuitbook.aliasing.training import train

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
