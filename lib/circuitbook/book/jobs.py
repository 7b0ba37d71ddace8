"""Running several notebooks at once, each with its share of the cores."""

import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import psutil

from circuitbook.book.sources import Notebook

Result = TypeVar("Result")


def for_each(
    notebooks: list[Notebook], work: Callable[[Notebook, int | None], Result], jobs: int
) -> list[Result]:
    """Call `work(notebook, threads)` on each. After a failure none starts, and those under way finish."""
    jobs = min(jobs, len(notebooks))
    if jobs <= 1:
        return [work(notebook, None) for notebook in notebooks]
    stopped, threads = threading.Event(), threads_each(jobs)

    def attempt(notebook: Notebook) -> list[Result]:
        try:
            return [] if stopped.is_set() else [work(notebook, threads)]
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(jobs) as pool:  # the kernels do the work, and a thread only waits for one
        futures = [pool.submit(attempt, notebook) for notebook in notebooks]
        _wait_for(futures, stopped)
    return [result for future in futures for result in future.result()]


def in_thread(work: Callable[[], Result]) -> Result:
    """Keep Ctrl-C out of the event loop that `work` runs, whose unfinished tasks would print tracebacks."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    with ThreadPoolExecutor(1) as pool:
        _wait_for([future := pool.submit(work)], threading.Event())
    return future.result()


def _wait_for(futures: list[Future[Any]], stopped: threading.Event) -> None:
    try:
        while wait(futures, timeout=1).not_done:  # Windows cannot interrupt an endless wait
            pass
    except KeyboardInterrupt:
        stopped.set()
        while not all(future.done() for future in futures):
            with contextlib.suppress(KeyboardInterrupt):  # a second one must not leave a kernel running
                kill_children()  # Ctrl-C reaches neither the threads nor their kernels
                wait(futures, timeout=0.1)
        raise


def cores() -> int:
    """Those that this process may use, which under a container's quota are fewer than the machine's."""
    from dask.system import CPU_COUNT

    return min(CPU_COUNT, psutil.cpu_count(logical=False) or CPU_COUNT)


def threads_each(jobs: int) -> int:
    """An equal share of the cores, but no more threads than the user allows a process."""
    share, allowed = cores() // jobs, os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(share, int(allowed)) if allowed.isdecimal() else share)


def thread_limits(threads: int | None) -> dict[str, str]:
    """The variables that hold PyTorch and NumPy to a number of threads."""
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return {} if threads is None else dict.fromkeys(names, str(threads))


def kill_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
