"""Ordered, bounded-memory `map` over a pool of threads or of forked processes."""

import gc
import mmap
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from threading import Thread
from typing import Any, TypeVar

import numpy as np

from shiftgraph.errors import ShiftgraphError

MAX_WORKERS = 32
_BUFFERS_PER_PROCESS = 4  # keeps the workers busy while the parent writes the cache

Item = TypeVar("Item")
Result = TypeVar("Result")

# Set in each worker process, which inherits it through fork, so it need not be picklable.
_worker_function: Callable[[int], tuple[Any, np.ndarray]]


def count_cpu_cores() -> int:
    """Return the number of cores available under the affinity mask and any container quota."""
    from joblib import cpu_count

    return min(cpu_count(), MAX_WORKERS)


def get_compute_thread_count() -> int:
    """Return how many threads should compute at once: the core count, or `OMP_NUM_THREADS`."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return min(int(limit), MAX_WORKERS)
    return count_cpu_cores()


def map_in_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    worker_count: int,
    initializer: Callable[[], None] | None = None,
) -> Generator[Result]:
    """Yield `function(item)` for each item, in order.

    At most two items per worker are in flight, so memory is bounded and Ctrl-C is prompt. With
    one worker, the calling thread does the work and `initializer` is not called.
    """
    if worker_count == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(worker_count, initializer=initializer)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def get_fork_unavailable_reason() -> str | None:
    """Return the reason why `map_in_processes` cannot be used here, or None if it can."""
    if sys.platform != "linux":  # a spawned process would run the user's script again
        return "only Linux forks safely"
    if not hasattr(os, "memfd_create"):
        return "this build of Python has no os.memfd_create"
    if multiprocessing.current_process().daemon:
        return "a daemon process may not start others"
    return None


def map_in_processes(
    function: Callable[[int], tuple[Result, np.ndarray]],
    items: Iterable[int],
    worker_count: int,
    max_array_bytes: int,
) -> Generator[tuple[Result, np.ndarray]]:
    """Yield `function(item)` for each item, in order. Check `get_fork_unavailable_reason` first.

    `function` returns a picklable result and a contiguous uint8 array of at most
    `max_array_bytes`. The arrays return through a ring buffer in an anonymous file, because a pipe
    is too slow and /dev/shm is too small in a container. Each yielded array is a view that is
    valid only until the next one is requested.

    Raises:
        ShiftgraphError: A worker process was killed.
    """
    buffer_count = _BUFFERS_PER_PROCESS * worker_count
    pending: deque[tuple[Future, int]] = deque()

    def pop_result() -> tuple[Result, np.ndarray]:
        future, offset = pending.popleft()
        result, shape = future.result()
        return result, np.ndarray(shape, np.uint8, ring_buffer, offset)

    with open(os.memfd_create("pixels"), "wb") as file:
        file.truncate(buffer_count * max_array_bytes)
        ring_buffer = mmap.mmap(file.fileno(), 0)
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(worker_count, context, _initialise_worker, (function,))
        try:
            for index, item in enumerate(items):
                if len(pending) == buffer_count:
                    yield pop_result()
                offset = index % buffer_count * max_array_bytes
                pending.append((pool.submit(_run_in_worker, item, file.fileno(), offset), offset))
            while pending:
                yield pop_result()
        except BrokenProcessPool:
            raise ShiftgraphError(
                "A process that was reading images was killed, perhaps for lack of memory. "
                "Run again: the images encoded so far are in the cache."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)


def _initialise_worker(function: Callable[[int], tuple[Any, np.ndarray]]) -> None:
    global _worker_function
    _worker_function = function
    gc.freeze()  # a worker must never free the parent's GPU tensors
    if torch := sys.modules.get("torch"):  # its OpenMP thread pool does not survive a fork
        torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and stops the pool
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(item: int, file_descriptor: int, offset: int) -> tuple[Any, tuple[int, ...]]:
    result, array = _worker_function(item)
    os.pwrite(file_descriptor, array.data, offset)
    return result, array.shape
