"""Reading and writing the user's files: whole or not at all, and with errors that name the file."""

import os
import uuid
from pathlib import Path

from circuitbook.errors import InputError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, *, most: int | None = None) -> bytes:
    """A file's content, unless it has more than `most` bytes."""
    try:
        file = Path(path).expanduser()
        if most is not None and (size := file.stat().st_size) > most:
            raise InputError(
                f"{path} has {size / 1e6:,.0f} MB, and the limit is {most / 1e6:,.0f} MB. Save a part of it."
            )
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def write_atomically(path: PathLike, content: str | bytes) -> Path:
    """Write beside the target and rename, so that an interruption leaves the old file whole."""
    target = Path(path).expanduser()
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # A file's name may hold bytes that are not text. Their escapes are valid JSON.
            partial.write_bytes(
                content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
            )
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    return target
