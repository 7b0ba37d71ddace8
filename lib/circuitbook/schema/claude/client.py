"""Concurrent calls that are counted, capped and never paid for twice."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from circuitbook.batching.batches import progress
from circuitbook.errors import InputError
from circuitbook.schema.claude import anthropic_api, reply_cache
from circuitbook.schema.claude.replies import Form, Reply
from circuitbook.schema.claude.schema_plan import LIMITS

if TYPE_CHECKING:
    from anthropic import Anthropic

Item = TypeVar("Item")
Result = TypeVar("Result")


class Client:
    """One run's calls. `paid` and `cached` collect the replies by where they came from."""

    def __init__(self, claude: str, folder: Path, concurrency: int, max_calls: int | None) -> None:
        self.claude, self.folder, self.concurrency, self.max_calls = claude, folder, concurrency, max_calls
        self.paid: list[Reply] = []
        self.cached: list[Reply] = []
        self._started, self._takes_effort = 0, True
        self._sdk: Anthropic | None = None
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def ask(self, text: str, form: type[Form], cut_offs: int, occasion: Sequence[int]) -> Reply:
        """`cut_offs` counts the earlier tries that reached their limit. `occasion` tells repeats of a request
        apart, or a retry would get the cached bad reply again."""
        request: dict[str, Any] = {
            "model": self.claude,
            "messages": [{"role": "user", "content": text}],
            "output_config": {"format": {"type": "json_schema", "schema": form.model_json_schema()}},
        }
        # Named as in the first release, which set no effort and other limits, so that its replies are found.
        path = reply_cache.entry(self.folder, [request | {"max_tokens": 5_000 * 2**cut_offs}, occasion])
        if reply := reply_cache.load(path):
            self.cached.append(reply)
            return reply
        reply = self._send(request | {"max_tokens": LIMITS[cut_offs]}, form.effort)
        reply_cache.save(path, reply)
        self.paid.append(reply)
        return reply

    def map(self, label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`work` on each item, in threads. After an error or an interrupt no call starts, and those in
        flight are awaited: Python interrupts only the main thread, so their replies reach the cache."""
        pool = ThreadPoolExecutor(self.concurrency)
        try:
            futures = [pool.submit(self._guarded, work, item) for item in items]
            with progress(label, len(items), "request") as bar:
                for future in as_completed(futures):
                    if not isinstance(future.exception(), CancelledError):  # wait for the cause instead
                        future.result()
                        bar.update()
            return [future.result() for future in futures]
        except BaseException:
            self._stopped.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        if self._sdk is not None:
            self._sdk.close()

    def _send(self, request: dict[str, Any], effort: str) -> Reply:
        sdk = self._admit()
        if self._takes_effort:
            try:
                return anthropic_api.send(
                    sdk, request | {"output_config": request["output_config"] | {"effort": effort}}
                )
            except anthropic_api.EffortRejectedError:
                self._takes_effort = False
        return anthropic_api.send(sdk, request)

    def _guarded(self, work: Callable[[Item], Result], item: Item) -> Result:
        try:
            return work(item)
        except BaseException:
            self._stopped.set()  # here, before this thread takes up its next item
            raise

    def _admit(self) -> "Anthropic":
        """Count one more paid call, if it may start. Connecting late lets a cached run do without a key."""
        with self._lock:
            if self._stopped.is_set():
                raise CancelledError
            if self._started == self.max_calls:
                raise InputError(
                    f"The run needs more than max_calls={self.max_calls}. Raise it. {anthropic_api.RESUME}"
                )
            if self._sdk is None:
                reply_cache.check_writable(self.folder)
                self._sdk = anthropic_api.connect()
            self._started += 1
            return self._sdk
