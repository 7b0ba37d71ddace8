"""Time and memory of the engine, in units of F.

F is the CPU time of one transformers forward pass of GPT-2 over the 32 reference prompts. Each measurement
runs in a fresh process, on one thread, and F is timed just before and after it. The parts:

  peers    auto-circuit and TransformerLens, whose scores must first equal ours
  ours     scores, one more circuit in a curve, and peak memory
  scaling  more prompts, longer ones, two threads, other models, start-up, and selection with 20 spans
  jobs     whole jobs, beside the released library
  tests    make test, beside the release's
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from timing import figures, unit
from timing.clock import Job, Row
from timing.peer_environment import peer_python
from timing.release import beside_release

HERE = Path(__file__).resolve().parent
PASSES = 2  # of F, between measurements
# Each measurement is a module of `timing`, and a name in it.
PARTS = {
    "peers": ["ours:answers", "peer_auto_circuit:auto_circuit", "peer_lens:lens"],
    "ours": [
        f"ours:{name}" for name in ("eap", "peap", "peap-ig", "fingerprint", "circuit_8000", "circuit_300")
    ],
    "ablation": ["ours:ablation"],
    "scaling": [
        *(
            f"ours:{name}"
            for name in ("more_prompts", "longer_prompts", "two_threads", "smollm2", "qwen_shape")
        ),
        "start_up:start_up",
        "ours:selection",
    ],
    "jobs": [
        f"release:{name}"
        for name in ("scoring", "opening", "small_circuits", "large_circuits", "discover", "refine")
    ],
    "tests": ["release:tests"],
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, peers, ours and ablation")
    parser.add_argument("--repeats", type=int, default=3, help="the most; long work is timed once")
    parser.add_argument(
        "--out",
        type=Path,
        default=HERE.parent / "book" / "results" / "speed.json",
        help="the file of figures, whose other parts are kept (book/results/speed.json)",
    )
    parser.add_argument(
        "--peer-environment",
        type=Path,
        default=HERE.parent / ".venv-peer",
        metavar="DIR",
        help="where auto-circuit is installed (.venv-peer)",
    )
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"There is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    options.parts = [part for part in PARTS if part in (options.parts or ["peers", "ours", "ablation"])]
    return options


def fix_environment() -> None:
    """For every process that this one starts: one thread, no progress bars, and the default allocator."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    os.environ.update(threads, TQDM_DISABLE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    for name in [name for name in os.environ if name.startswith("MALLOC_")]:
        del os.environ[name]


def measure(part: str, options: argparse.Namespace, timer: Executor) -> Iterator[Row]:
    pythons = (
        {"peer_auto_circuit": peer_python(options.peer_environment.absolute())} if part == "peers" else {}
    )
    with tempfile.TemporaryDirectory() as folder:
        job, before = Job(Path(folder), options.repeats), timer.submit(unit.forward_seconds, PASSES).result()
        for measurement in PARTS[part]:
            module, name = measurement.split(":")
            command = [
                pythons.get(module, sys.executable),
                "-m",
                f"timing.{module}",
                name,
                folder,
                job.repeats,
            ]
            if module == "release":
                job.put("rows", beside_release(name, job))
            elif subprocess.run(list(map(str, command)), cwd=HERE, stdout=subprocess.DEVNULL).returncode:
                sys.exit(f"The measurement {name!r} failed, so nothing of the part {part!r} was stored.")
            after = timer.submit(unit.forward_seconds, PASSES).result()
            yield from (figures.in_units(row, statistics.median(before + after)) for row in job.get("rows"))
            before = after


def main() -> None:
    options = arguments()
    figures.read_parts(options.out)  # a file in the way is refused before the work
    fix_environment()
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as timer:
        for part in options.parts:
            start, rows = time.monotonic(), []
            print(f"{part}: CPU time, and the peak memory of the process", flush=True)
            for row in measure(part, options, timer):
                print(figures.line(row), flush=True)
                rows.append(row)
            record = timer.submit(unit.setting).result() | {
                "date": datetime.now(UTC).date().isoformat(),
                "minutes": round((time.monotonic() - start) / 60, 1),
                "versions": {name: version(name) for name in ("torch", "transformers", "transformer-lens")},
                "rows": rows,
            }
            figures.store_part(options.out, part, record)
    print(f"The figures are in {options.out}.")


if __name__ == "__main__":
    main()
