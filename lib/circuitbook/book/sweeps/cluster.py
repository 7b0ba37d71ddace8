"""Handing cells to Dask: to a worker in this process, or to those of a scheduler."""

import contextlib
import importlib.util
import logging
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.system import MEMORY_LIMIT

from circuitbook.book.failures import RunError
from circuitbook.book.jobs import cores, threads_each
from circuitbook.book.sweeps.folder import Cell
from circuitbook.errors import InputError, capped

CONNECT_SECONDS = 15
LOOPBACK = "127.0.0.1"

Order = Callable[[Cell], tuple[dict[str, Any], list[bytes]]]
Ending = tuple[Cell, dict[str, Any], bytes | None]


@dataclass(frozen=True)
class Cluster:
    client: Client
    memory_gb: float  # that a cell needs, or 0 if the notebook does not say
    at_most: int | None  # cells at once
    threads: int | None = None  # of a cell; by default, its share of its worker's

    def run(self, cells: list[Cell], order: Order, say: Callable[[str], None]) -> Iterator[Ending]:
        """Yield each cell as it ends, with how it ended and its files.

        Dask gets no more cells than there is room for, since it does not see the memory of their processes.
        """
        task, waiting, idle = _task(), deque(cells), False
        running: dict[Future, Cell] = {}
        while waiting or running:
            room, threads = self._room()
            if not room and not idle:
                say("The scheduler has no workers. Waiting for one.")
            idle = not room
            while waiting and len(running) < room:
                cell = waiting.popleft()
                # A second try is for a process that was ended from outside. A notebook's error is a result.
                key = f"cell-{uuid.uuid4().hex}"
                running[self.client.submit(task, *order(cell), threads, key=key, retries=1)] = cell
            time.sleep(0.2)  # polled, since workers come and go too
            for future in [future for future in running if future.done()]:
                yield running.pop(future), *self._ending(future)
                future.release()

    def _room(self) -> tuple[int, dict[str, int]]:
        """How many cells may run now, and the threads of a cell on each worker."""
        if self.client.status != "running":
            raise _lost()
        try:
            workers = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
        except (OSError, RuntimeError, AttributeError, CancelledError):
            raise _lost() from None
        room = {a: fitting(w["nthreads"], w["memory_limit"], self.memory_gb) for a, w in workers.items()}
        threads = {a: self.threads or w["nthreads"] // room[a] for a, w in workers.items()}
        return min(sum(room.values()), self.at_most or sum(room.values())), threads

    def _ending(self, future: Future) -> tuple[dict[str, Any], bytes | None]:
        try:
            return future.result()
        except CancelledError:
            raise _lost() from None
        except KilledWorker:
            cause = "Each worker that took this cell died, perhaps for lack of memory or time."
        except Exception as error:
            if future.status != "error":  # it is ours, and not the task's
                raise _lost() from None
            cause = capped(f"{type(error).__name__}: {error}")
        return {"status": "failed", "error": cause}, None


def fitting(cores: int, memory: int | None, memory_gb: float) -> int:
    """The cells that a machine can run at once: one a core, as far as its bytes of memory go."""
    return max(1, min(cores, int(memory / (memory_gb * 1e9)))) if memory and memory_gb else cores


@contextlib.contextmanager
def local(cells: int, memory_gb: float, workers: int | None) -> Iterator[Cluster]:
    """A scheduler and a worker inside this process. They only wait, since each cell is a process."""
    memory = min(psutil.virtual_memory().available, MEMORY_LIMIT)
    at_once = min(cells, workers or fitting(cores(), memory, memory_gb))
    # Dask always opens web servers, but these have no pages.
    pages: dict[str, Any] = {f"distributed.{part}.http.routes": [] for part in ("scheduler", "worker")}
    with (
        _quiet(),
        dask.config.set(pages | {"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=at_once,
            processes=False,
            protocol="tcp",
            host=LOOPBACK,
            memory_limit=0,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False, "worker_ttl": "3650 days"},  # a laptop may sleep
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield Cluster(client, memory_gb, at_once, threads_each(at_once))


@contextlib.contextmanager
def distant(address: str, memory_gb: float, workers: int | None) -> Iterator[Cluster]:
    with _quiet():
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError, AssertionError):
            raise InputError(
                f"Cannot reach a Dask scheduler at {address!r}. Check that it runs, and give the address "
                "that it prints, such as tcp://HOST:8786."
            ) from None
        with client:
            yield Cluster(client, memory_gb, workers)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for each thing that we report in a line."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _task() -> Callable[..., Any]:
    """worker.run_cell from a module that cannot be imported by name, which makes Dask send its code."""
    spec = importlib.util.spec_from_file_location("sweep_worker", Path(__file__).with_name("worker.py"))
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.run_cell


def _lost() -> RunError:
    return RunError("Lost the scheduler. The finished cells are kept: run the command again to go on.")
