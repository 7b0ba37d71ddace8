"""The folder of a discovery: the names of its files, and whether it can take them. It imports no PyTorch."""

import os
import tempfile
from pathlib import Path

from circuitbook import folders
from circuitbook.errors import InputError
from circuitbook.storage import PathLike, expanded, no_room

REPORT, CIRCUIT, SCORES, EXPLANATION = "report.html", "circuit.json", "scores.safetensors", "explanation.json"
SMALL = "small_circuit.json"
TABLES = ("edges", "per_prompt", "curve", "comparison")


def check_folder(out: PathLike, prompts: object = None) -> Path:
    """Refuse now what would fail after minutes of work. Nothing is created."""
    folder = expanded(out)
    nearest = next(
        each for each in (folder / "previous", folder, *folder.absolute().parents) if each.exists()
    )
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and the results need a folder there. Choose another folder.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        other = f"Cannot write in {nearest}: {error.strerror}. Choose another folder."
        raise InputError(no_room(error, folder) or other) from None
    ours = [
        (folder / name).resolve()
        for name in (folders.RESULTS, *(f"{name}.csv" for name in (*TABLES, "nodes")))
    ]
    if isinstance(prompts, str | os.PathLike) and expanded(prompts).resolve() in ours:
        raise InputError(f"A result would take the place of {prompts}. Choose another folder.")
    return folder
