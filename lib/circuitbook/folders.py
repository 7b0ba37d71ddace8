"""Folders that commands share and fill. What is in the way moves to `previous/N`, and is never lost.

A lock ends with its process, so a killed command blocks nobody.
"""

import itertools
import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from circuitbook.errors import InputError
from circuitbook.storage import CLOSE_IT, no_room, write_atomically

MANIFEST = ".circuitbook-run.json"  # lists the files of the last run, to tell them from the user's
FORMAT_VERSION = 1
RESULTS = "results.json"  # leaves first and arrives last, so a folder that has it is whole
LOCK = ".circuitbook.lock"
_SCRATCH = re.compile(r"(\.circuitbook-[0-9a-f]{12})(?:\.lock)?")


class InUse(InputError, PermissionError):
    """The system refused a move, as Windows does while a program has the file open."""


def deliver(made: Path, out: Path, stale: Iterable[str] = ()) -> Path | None:
    """Move the files in `made` into `out`, or on an error or Ctrl-C put everything back.

    Returns where the last run's files, those named in `stale` and any others in the way were moved, if any.
    Commands that share a folder take turns here, so the later one sets the other's results aside.
    """
    with locked(out):
        try:
            return _deliver(made, out, stale)
        except InUse as error:  # a table that is open in a spreadsheet must not cost the whole run
            move(made, kept := _unused(out / "new"))
            raise InUse(
                f"{error} The earlier results are unchanged, and the new ones are in {kept}."
            ) from None


def _deliver(made: Path, out: Path, stale: Iterable[str]) -> Path | None:
    names = sorted(path.relative_to(made).as_posix() for path in made.rglob("*") if path.is_file())
    names.sort(key=lambda name: name == RESULTS)
    blocking = [name.partition("/")[0] for name in names if (out / name.partition("/")[0]).is_file()]
    candidates = dict.fromkeys([*reversed(names), *_last_run(out), *blocking, *stale])
    in_the_way = [name for name in candidates if (out / name).exists()]
    aside = place_for_earlier(out)
    moves = [(out / name, aside / name) for name in in_the_way]
    # The manifest arrives first, so that the next run also knows the files of one that was killed here.
    write_atomically(made / MANIFEST, json.dumps({"format_version": FORMAT_VERSION, "files": names}))
    if (out / MANIFEST).exists():
        moves.append((out / MANIFEST, made / f"{MANIFEST}.old"))
    move_all([*moves, *((made / name, out / name) for name in [MANIFEST, *names])])
    for folder in {(out / name).parent for name in in_the_way} - {out}:
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    return aside if in_the_way else None


def place_for_earlier(out: Path) -> Path:
    return _unused(out / "previous")


def _unused(parent: Path) -> Path:
    return next(f for number in itertools.count(1) if not (f := parent / str(number)).exists())


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except PermissionError as error:
        raise InUse(
            f"Cannot move {source}: {error.strerror}. {CLOSE_IT}, or work in another folder."
        ) from None


def move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move, or on an error or Ctrl-C none."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            move(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists() and target.exists():
                move(target, source)
        raise


def _last_run(out: Path) -> list[str]:
    try:
        listed = [out / name for name in json.loads((out / MANIFEST).read_bytes())["files"]]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return []
    inside = [path for path in listed if out.resolve() in path.resolve().parents]
    return [path.relative_to(out).as_posix() for path in inside]


@contextmanager
def locked(folder: Path, name: str = LOCK, *, wait: bool = True) -> Iterator[None]:
    """Have the folder alone. Without `wait`, raises filelock.Timeout if another has it."""
    path = folder / name
    with filelock.FileLock(path).acquire(blocking=wait):
        try:
            yield
        finally:
            # While it is held: filelock tries again if the file that it locked is gone. On Windows this
            # fails, and filelock removes the file itself.
            with suppress(OSError):
                if not path.stat().st_size:
                    path.unlink()


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """A new hidden folder inside `folder`, for the time being. Those of killed commands go first."""
    name = f".circuitbook-{uuid.uuid4().hex[:12]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        clear(folder)
        with locked(folder, f"{name}.lock"):  # before the folder exists, or it would look abandoned
            try:
                (folder / name).mkdir()
                yield (folder / name).resolve()
            finally:
                shutil.rmtree(folder / name, ignore_errors=True)
    except Exception as error:
        if message := no_room(error, folder):
            raise InputError(message) from None
        raise


def clear(folder: Path) -> None:
    """Remove the scratch folders whose lock nobody holds."""
    for name in {found[1] for path in folder.iterdir() if (found := _SCRATCH.fullmatch(path.name))}:
        # filelock.Timeout is an OSError, as is the refusal of another user's lock.
        with suppress(OSError), locked(folder, f"{name}.lock", wait=False):
            shutil.rmtree(folder / name)
