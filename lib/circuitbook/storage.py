"""Reading and writing the user's files: whole or not at all, and with errors that name the file."""

import errno
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from circuitbook.errors import InputError, warn

PathLike = str | os.PathLike[str]

ABANDONED_SECONDS = 600  # a file that is still being written is never this old
CLOSE_IT = "Close any program that has it open"  # Windows moves and replaces no file that is in use
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAKE_ROOM = "Earlier results are kept. Free some space, and try again."
# Programs that open these go by the name. Our own readers go by the content, so the others can be read back.
_DOCUMENTS = ".csv .tsv .xlsx .xls .html .htm .svg .pdf .png .jpg .jpeg .gif .webp .eps .docx .pptx"
_DATA = ".json .safetensors .pt .pth .pkl .pickle .npy .npz .h5 .parquet .yaml .yml .dot .graphml .zip .gz"


def expanded(path: PathLike) -> Path:
    """With `~` as the home folder. Path.expanduser would fail on a name such as `~draft`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_bytes(path: PathLike, *, most: int | None = None) -> bytes:
    """A file's content, unless it has more than `most` bytes."""
    try:
        file = expanded(path)
        if most is not None and (size := file.stat().st_size) > most:
            raise InputError(
                f"{path} has {size / 1e6:,.0f} MB, and the limit is {most / 1e6:,.0f} MB. Save a part of it."
            )
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def write_atomically(path: PathLike, content: str | bytes, *, kind: str | None = None) -> Path:
    """Write beside the target and rename, so that an interruption leaves the old file whole.

    `kind` is the suffix of the content's format, for when the user chose the name.
    """
    target = expanded(path)
    if kind is not None:
        _check_suffix(target, kind)
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_partial(target.parent)
        try:
            # A file's name may hold bytes that are not text. Their escapes are valid JSON.
            partial.write_bytes(
                content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
            )
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(error, path) from None
    return target


def _cannot_write(error: OSError, path: PathLike) -> InputError:
    remedy = "Choose another path."
    if isinstance(error, PermissionError) and expanded(path).is_file():
        remedy = f"{CLOSE_IT}, or choose another path."
    return InputError(no_room(error, path) or f"Cannot write {path}: {error.strerror}. {remedy}")


def no_room(failure: object, place: object) -> str | None:
    """One line for a failure that comes from a full disk: an exception, or what another process printed."""
    text = str(failure)
    if "No usable temporary directory" in text:  # how the module tempfile reports it
        return f"Cannot write {place}: no temporary folder takes a file. {_MAKE_ROOM}"
    for code in _NO_ROOM:
        cause = os.strerror(code)
        forms = (f"[Errno {code}] {cause}", f"{cause} (os error {code})", f"{cause}. {_MAKE_ROOM}")
        if getattr(failure, "errno", None) == code or any(form in text for form in forms):
            return f"Cannot write {place}: {cause}. {_MAKE_ROOM}"
    return None


def _check_suffix(path: Path, kind: str) -> None:
    suffix = path.suffix.lower()
    if suffix != kind and suffix in _DOCUMENTS.split():
        raise InputError(f"Cannot write {path} as {suffix}. End the name in {kind}.")
    if suffix != kind and suffix in _DATA.split():
        warn(f"{path} will hold {kind[1:]}, which programs that read {suffix} cannot open. End it in {kind}.")


def _clear_partial(folder: Path) -> None:
    """Remove what a process left that was killed while it wrote."""
    for file in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > ABANDONED_SECONDS:
                file.unlink()
