"""What travels to a worker: the library, the notebook, the book, and the files that parameters name."""

import io
import zipfile
from pathlib import Path
from typing import Any

from circuitbook.book.inputs import digest, files_under, library_files, path_named, texts
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Book, Notebook
from circuitbook.storage import read_bytes


def code(book: Book, notebook: Notebook) -> bytes:
    """The package as a wheel lays it out, around a book of one notebook.

    Every cell runs from this copy, so neither a later edit nor a worker's own version can reach it.
    """
    sources = {f"book/{name}": path for name, path in files_under(book.root / "book").items()}
    sources |= {name: book.root / name for name in ("_config.yml", "_toc.yml")}
    sources[f"notebooks/{notebook.name}.ipynb"] = notebook.path
    files = library_files() | {f"_book/{name}": path for name, path in sources.items()}
    return _zipped({f"lib/circuitbook/{name}": path for name, path in files.items()})


def files(values: Values) -> tuple[Values, bytes]:
    """The values as a distant worker should use them, and the files that they name."""
    named = {text: path for text in texts(values) if (path := path_named(text)) and path.is_file()}
    places = {text: _place(text, path) for text, path in named.items()}

    def moved(value: Any) -> Any:
        return [moved(item) for item in value] if isinstance(value, list) else places.get(value, value)

    packed = _zipped({f"work/{Path(places[text]).as_posix()}": path for text, path in named.items()})
    return {name: moved(value) for name, value in values.items()}, packed


def folders(values: Values) -> list[str]:
    """The folders that the values name. They are too large to send."""
    return [text for text in texts(values) if (path := path_named(text)) and path.is_dir()]


def _place(text: str, path: Path) -> str:
    """A path below the current folder stays as it was typed."""
    if not path.anchor and ".." not in path.parts and "\\" not in text:
        return text
    return f"sent/{digest(text)}/{path.name}"


def _zipped(files: dict[str, Path]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in files.items():
            archive.writestr(name, read_bytes(path))
    return packed.getvalue()
