"""Time the same work under the released library and today's, in turn, since machines differ."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from timing.clock import Job, Row, Time, row

RELEASE = "02ccfab2a4f84f2a0ad38ac7157e1fda4ff419c6"
PROJECT = Path(__file__).resolve().parents[2]
ENOUGH_SECONDS = 100  # the two take turns until they have used this, or the repeats


def beside_release(name: str, job: Job) -> list[Row]:
    """Today's row, with the release's under `released`. Each is the quickest of its turns."""
    measure: Callable[[Path], Row] = _test_suite if name == "tests" else lambda root: _job(name, job, root)
    roots, start, turns = (_checkout(job.folder / "release"), PROJECT), time.monotonic(), []
    while not turns or (len(turns) < job.repeats and time.monotonic() - start < ENOUGH_SECONDS):
        turns.append([measure(root) for root in roots])
    clock = "wall_seconds" if name == "tests" else "cpu_seconds"
    released, today = (min(rows, key=lambda each: each[clock]) for rows in zip(*turns, strict=True))
    kept = {key: value for key, value in released.items() if key not in ("name", "work")}
    return [today | {"share": today[clock] / released[clock], "released": kept}]


def _checkout(folder: Path) -> Path:
    if not folder.exists():
        subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", PROJECT, folder], check=True)
        if subprocess.run(["git", "checkout", "--quiet", RELEASE], cwd=folder).returncode:
            sys.exit(f"This checkout lacks commit {RELEASE[:7]}. Run `git fetch --unshallow`.")
    return folder


def _with_library_of(root: Path) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": str(root / "lib")}


def _job(name: str, job: Job, root: Path) -> Row:
    command = [sys.executable, "-m", "timing.jobs", name, str(job.folder), str(job.repeats)]
    subprocess.run(command, cwd=PROJECT / "benchmarks", env=_with_library_of(root), check=True)
    return job.get("rows")[0]


def _test_suite(root: Path) -> Row:
    """Each version's own `make test`, on two cores, with the packages that are installed here."""

    def now() -> Time:
        times = psutil.Process().cpu_times()
        return Time(times.children_user + times.children_system, time.perf_counter())

    start, command = now(), ["make", "test", f"BIN={Path(sys.executable).parent}", "READY="]
    passed = subprocess.run(command, cwd=root, env=_with_library_of(root)).returncode == 0
    return row("tests", "make test", now().since(start), passed=passed) | {"peak_gb": None}
