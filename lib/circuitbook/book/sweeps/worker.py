"""The Dask task: unpack a cell's archives, run it in a process of its own, and return what it made.

This file is sent by value, so it must import nothing of Circuitbook: a worker may have another version.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import psutil
from distributed import Reschedule, get_worker


def run_cell(
    order: dict[str, Any], archives: list[bytes], threads: dict[str, int]
) -> tuple[dict[str, Any], bytes | None]:
    """How the cell ended, and its files as a zip. `threads` is a cell's share, by the worker's address."""
    worker, start = get_worker(), time.monotonic()
    order = order | {"parent": os.getpid(), "threads": threads.get(worker.address, 1)}
    with tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        for archive in archives:
            zipfile.ZipFile(io.BytesIO(archive)).extractall(scratch)
        for folder in ("work", "out"):
            (scratch / folder).mkdir(exist_ok=True)
        (scratch / "order.json").write_text(json.dumps(order), "utf-8")
        status = _wait_for(_start(scratch, order["folder"]), worker)
        if status:
            said = (scratch / "log").read_text("utf-8", "replace").strip().splitlines()[-1:]
            raise RuntimeError(" ".join([f"The cell's process ended with status {status}.", *said]))
        outcome = json.loads((scratch / "outcome.json").read_bytes())
        made = Path(shutil.make_archive(str(scratch / "made"), "zip", scratch / "out")).read_bytes()
    return outcome | {"seconds": round(time.monotonic() - start, 1), "threads": order["threads"]}, made


def _start(scratch: Path, folder: str | None) -> subprocess.Popen[bytes]:
    variables = dict(os.environ)
    paths = [str(scratch / "lib"), variables.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(path for path in paths if path)
    if variables.get("MALLOC_TRIM_THRESHOLD_") == "65536":  # Dask's setting for itself; it slows PyTorch
        del variables["MALLOC_TRIM_THRESHOLD_"]
    with (scratch / "log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "circuitbook.book.sweeps.process", str(scratch)],
            cwd=folder or scratch / "work",
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # or Ctrl-C would reach it first, and count as the cell's failure
        )


def _wait_for(process: subprocess.Popen[bytes], worker: Any) -> int:
    """Dask cannot stop a task that has begun, so the task looks whether it is still wanted."""
    task = worker.state.tasks[worker.get_current_task()]
    while task.state != "cancelled" and worker.status.name not in ("closing", "closed", "failed"):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(timeout=0.2)
    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(process.pid)
        leader.suspend()  # so that it starts no kernel after we have looked
        for child in leader.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    process.kill()
    process.wait()
    raise Reschedule
