"""An environment of its own for auto-circuit, built once and kept."""

import os
import subprocess
import sys
import venv
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("peer-requirements.txt")
# These conflict with what the others declare, and work with them all the same.
WITHOUT_DEPENDENCIES = ["auto-circuit==1.0.1", "numpy==2.4.6"]


def peer_python(folder: Path) -> Path:
    """The interpreter in `folder`, which is installed first if its pins are not today's."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, pins = folder / ".installed", REQUIREMENTS.read_text("utf-8") + " ".join(WITHOUT_DEPENDENCIES)
    if stamp.exists() and stamp.read_text("utf-8") == pins:
        return python
    if not stamp.exists() and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"{folder} holds something else. Give --peer-environment a new or empty folder.")
    print(f"Installing auto-circuit into {folder}, once. This takes a few minutes.", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    stamp.write_text("", "utf-8")  # ours, but not complete
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    install = [str(python), "-I", "-m", "pip", "install", "--quiet"]
    for arguments in (["--requirement", str(REQUIREMENTS)], ["--no-deps", *WITHOUT_DEPENDENCIES]):
        if subprocess.run([*install, *arguments]).returncode:
            sys.exit("pip could not install auto-circuit. Try again, or measure without it: speed.py ours")
    stamp.write_text(pins, "utf-8")
    return python
