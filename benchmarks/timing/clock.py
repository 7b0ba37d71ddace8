"""How a process measures itself. It imports nothing of Circuitbook's, so that a peer can use it too."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil

MODEL = "openai-community/gpt2"
PROMPTS = Path(__file__).parents[2] / "tests" / "reference" / "ioi_32.csv"
CIRCUIT_SIZES = (8000, 300)
ENOUGH_SECONDS = 6.0  # work that has taken this long is not repeated

Row = dict[str, Any]


class Time(NamedTuple):
    cpu: float
    wall: float

    def since(self, earlier: "Time", share: float = 1.0) -> "Time":
        return Time((self.cpu - earlier.cpu) * share, (self.wall - earlier.wall) * share)


class Job(NamedTuple):
    """What a measurement is given: a folder that those of one run share, and the most repeats."""

    folder: Path
    repeats: int

    def put(self, name: str, content: object) -> None:
        (self.folder / f"{name}.json").write_text(json.dumps(content), "utf-8")

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.json").exists()

    def get(self, name: str) -> Any:
        return json.loads((self.folder / f"{name}.json").read_bytes())


def now() -> Time:
    return Time(time.process_time(), time.perf_counter())


def once(work: Callable[[], object]) -> Time:
    start = now()
    work()
    return now().since(start)


def median(measure: Callable[[], Time], repeats: int, enough: float = ENOUGH_SECONDS) -> Time:
    start, times = now(), [measure()]
    while len(times) < repeats and now().since(start).cpu < enough:
        times.append(measure())
    return Time(*map(statistics.median, zip(*times, strict=True)))


def timed(work: Callable[[], object], repeats: int) -> Time:
    return median(lambda: once(work), repeats)


def row(name: str, work: str, taken: Time, **more: object) -> Row:
    seconds = {"cpu_seconds": taken.cpu, "wall_seconds": taken.wall}
    return {"name": name, "work": work, **seconds, "peak_gb": peak_bytes() / 1e9, **more}


def peak_bytes() -> int:
    """The most resident memory that this process has held so far."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would count the parent's peak too.
    status = Path("/proc/self/status").read_text("utf-8")
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def serve(measurements: Mapping[str, Callable[[Job], list[Row]]]) -> None:
    """Make the measurement that the command line names, and leave its rows in the folder."""
    name, folder, repeats = sys.argv[1:]
    job = Job(Path(folder), int(repeats))
    job.put("rows", measurements[name](job))
