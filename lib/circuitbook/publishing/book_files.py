"""The files that notebooks read: the book's own, wherever a notebook runs, and other people's data."""

import json
from pathlib import Path

from circuitbook.errors import InputError, unknown
from circuitbook.storage import PathLike, expanded, no_room, read_bytes

PACKAGE = Path(__file__).resolve().parents[1]
SOURCES = ("_config.yml", "_toc.yml", "book", "notebooks")


def root_around(path: Path) -> Path | None:
    """The folder of the book that a path lies in."""
    folders = (path.resolve(), *path.resolve().parents)
    return next((folder for folder in folders if all((folder / name).exists() for name in SOURCES)), None)


def find_root() -> Path:
    """The book around the current folder, else the wheel's copy, else an editable install's checkout."""
    root = root_around(Path.cwd()) or root_around(PACKAGE / "_book")
    if root is None:
        raise InputError(f"Found no book. Change to a folder that holds {', '.join(SOURCES)}.")
    return root


def book_file(name: str) -> Path:
    """A file under book/, wherever the notebook runs."""
    return find_root() / "book" / name


def download(source: str, folder: PathLike | None) -> Path:
    """Put the files of a source that book/data/downloads.json lists into `folder`, and return the folder.

    Files that are there already are checked, and never replaced.
    """
    import pooch
    from requests import RequestException

    sources = json.loads(read_bytes(book_file("data/downloads.json")))["sources"]
    if source not in sources:
        raise unknown("source", source, sources)
    if not folder:
        raise InputError("A download needs a folder to go into. Name one, as in `-p data downloads`.")
    url, checksums, target = sources[source]["url"], sources[source]["files"], expanded(folder)
    files = pooch.Pooch(target, url, checksums, allow_updates=False)
    pooch.get_logger().setLevel("WARNING")
    for name in checksums:
        try:
            files.fetch(name)
        except RequestException:
            raise InputError(
                f"Cannot download {url}{name}. Check the network, or save that file as {target / name}."
            ) from None
        except OSError as error:
            message = f"Cannot write {target / name}: {error.strerror}. Choose another folder."
            raise InputError(no_room(error, target / name) or message) from None
        except ValueError:  # how pooch reports a wrong checksum
            if (target / name).exists():
                raise InputError(
                    f"{target / name} is not the authors' file. Move it away, or choose another folder."
                ) from None
            raise InputError(
                f"{url}{name} arrived with a wrong checksum, and was not kept. Try another network."
            ) from None
    return target
