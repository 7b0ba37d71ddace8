"""A wheel of the running library around the students' copy of the book.

It repacks the installed files, since a build would need the project's sources and a network.
"""

import base64
import csv
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from circuitbook import __version__
from circuitbook.book.inputs import files_under, library_files
from circuitbook.storage import read_bytes

NAME = f"circuitbook-{__version__}-py3-none-any.whl"
_INFO = f"circuitbook-{__version__}.dist-info"
_WHEEL = "Wheel-Version: 1.0\nGenerator: circuitbook\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pack(book: Path) -> bytes:
    """`book` is a folder that holds the students' sources and nothing else."""
    package = library_files() | {f"_book/{name}": path for name, path in files_under(book).items()}
    files = {f"circuitbook/{name}": read_bytes(path) for name, path in package.items()}
    installed = metadata.distribution("circuitbook")
    # Only the headers: the README after them may lead to the repository.
    headers = (installed.read_text("METADATA") or "").partition("\n\n")[0]
    info = {name: installed.read_text(name) or "" for name in ("entry_points.txt", "licenses/LICENSE")}
    info |= {"METADATA": f"{headers}\n", "WHEEL": _WHEEL}
    files |= {f"{_INFO}/{name}": text.encode() for name, text in info.items()}
    files[f"{_INFO}/RECORD"] = _record(files)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def _record(files: dict[str, bytes]) -> bytes:
    rows = csv.writer(text := io.StringIO())
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([f"{_INFO}/RECORD", "", ""])
    return text.getvalue().encode()
