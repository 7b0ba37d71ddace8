"""What a notebook's results depend on besides its parameters, to tell when an earlier run still holds."""

import hashlib
import json
from pathlib import Path

from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Book, Notebook
from circuitbook.publishing.asking import asks_claude, has_key
from circuitbook.publishing.book_files import PACKAGE
from circuitbook.storage import expanded


class Inputs:
    """Digests of a notebook's inputs. Each file is read once, however many runs are asked about."""

    def __init__(self, book: Book, notebook: Notebook, *, any_folder: bool = True) -> None:
        """Without `any_folder`, a folder counts only if it has a configuration, as a model's does."""
        self._book, self._notebook, self._any_folder = book, notebook, any_folder
        self._seen: dict[Path, object] = {}
        self._library = self._contents(library_files())
        self._data = self._contents(files_under(book.root / "book" / "data"))

    def of(self, values: Values) -> dict[str, str]:
        used = self._notebook.defaults | values
        stems = tuple(f"{text}_" for text in texts(used))  # NAME also stands for the recordings NAME_PART
        results = sorted((self._book.root / "book" / "results").glob("*.json"))
        recordings = [path for path in results if f"{path.stem}_".startswith(stems)]
        parts: dict[str, object] = {
            "notebook": self._notebook.code_hash,
            "library": self._library,
            "files": [self._fingerprint(path_named(text)) for text in texts(used)],
            "data": [self._data, [self._fingerprint(path) for path in recordings]],
        }
        if asks_claude(values):  # without a key, such a run goes on without Claude
            parts["key"] = has_key()
        return {name: digest(part) for name, part in parts.items()}

    def _contents(self, files: dict[str, Path]) -> str:
        return digest({name: self._fingerprint(path) for name, path in files.items()})

    def _fingerprint(self, path: Path | None) -> object:
        if path is None:
            return None
        if path not in self._seen:
            counts = self._any_folder or path.is_file() or any(path.glob("config.*"))
            self._seen[path] = _fingerprint(path) if counts else None
        return self._seen[path]


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode("ascii")).hexdigest()[:16]


def texts(values: Values) -> list[str]:
    """The strings among the values, any of which may be a path."""
    items = [item for value in values.values() for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, str) and item]


def path_named(text: str) -> Path | None:
    """The file or folder that a parameter names, if there is one."""
    try:
        path = expanded(text)
        return path if path.is_file() or path.is_dir() else None
    except (OSError, ValueError):  # the text is no path, but a prompt, say
        return None


def library_files() -> dict[str, Path]:
    return {name: path for name, path in files_under(PACKAGE).items() if not name.startswith("_book/")}


def files_under(folder: Path) -> dict[str, Path]:
    """Files by their relative names, without hidden ones and bytecode."""
    found = {
        path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()
    }
    return {
        name: path for name, path in found.items() if "/." not in f"/{name}" and "__pycache__" not in name
    }


def _fingerprint(path: Path) -> object:
    """A file's content. A folder, such as a model's, is too large to read."""
    try:
        if path.is_dir():
            files = [file for file in sorted(path.iterdir()) if file.is_file()]
            return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
