"""Windows' rules for renaming and removing files, applied on Linux.

What is in use comes from the kernel's own lists of this process's mapped and open files.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path


def in_use(path):
    """The files at or under `path` that are mapped or open."""
    held = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            held.append(str(descriptor.readlink()))
    root = os.path.realpath(path)
    return sorted({file for file in held if f"{file}/".startswith(f"{root}/") and not Path(file).is_dir()})


def apply(monkeypatch):
    def refusing(name):
        call = getattr(os, name)

        def checked(*paths, **folders):
            # shutil.rmtree names a file by its folder's descriptor.
            base = "." if folders.get("dir_fd") is None else f"/proc/self/fd/{folders['dir_fd']}"
            if any(in_use(Path(base, os.fsdecode(path))) for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied", os.fspath(paths[0]))
            if name == "rename" and os.path.lexists(paths[1]):
                raise FileExistsError(errno.EEXIST, "It already exists", os.fspath(paths[1]))
            if name == "replace" and Path(paths[1]).is_dir():
                raise PermissionError(errno.EACCES, "Access is denied", os.fspath(paths[1]))
            return call(*paths, **folders)

        return checked

    for name in ("rename", "replace", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(name))
