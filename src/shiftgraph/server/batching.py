"""Dynamic batching: items that are queued at the same time are processed together.

No item waits for a batch to fill. A single item gets every core. Under load each core processes
its own batch, which is faster than all cores on one batch.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from math import ceil
from threading import Condition, Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class _Job(Generic[Item, Result]):
    item: Item
    future: Future[Result] = field(default_factory=Future)


class DynamicBatcher(Generic[Item, Result]):
    """A queue with one worker thread for each core.

    Args:
        process_batch: Takes items and the number of cores that it may use, and returns a result
            for each item. If it raises, every future of that batch gets the exception.
        core_count: The cores to divide among the concurrent batches.
        max_batch_size: The most items in one call of `process_batch`.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Item], int], list[Result]],
        core_count: int,
        max_batch_size: int,
    ) -> None:
        self._process_batch = process_batch
        self._max_batch_size = max_batch_size
        self._condition = Condition()  # Guards the next four attributes.
        self._queue: deque[_Job[Item, Result]] = deque()
        self._free_core_count = core_count
        self._is_worker_busy = [False] * core_count
        self._is_closed = False
        self._workers = [
            Thread(target=self._run_worker, args=(index,), daemon=True)
            for index in range(core_count)
        ]
        for worker in self._workers:
            worker.start()

    def submit(self, items: list[Item]) -> list[Future[Result]]:
        """Queue `items`, and return a future for each."""
        jobs: list[_Job[Item, Result]] = [_Job(item) for item in items]
        with self._condition:
            self._queue.extend(jobs)
            self._condition.notify_all()
        return [job.future for job in jobs]

    def close(self) -> None:
        """Wait for the running batches, and start no more."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for worker in self._workers:
            worker.join()

    def _run_worker(self, worker_index: int) -> None:
        while assignment := self._wait_for_batch(worker_index):
            jobs, core_count = assignment
            self._run_batch(jobs, core_count)
            del assignment, jobs  # An idle worker must not keep a replaced model in memory.
            with self._condition:
                self._free_core_count += core_count
                self._is_worker_busy[worker_index] = False
                self._condition.notify_all()

    def _wait_for_batch(self, worker_index: int) -> tuple[list[_Job[Item, Result]], int] | None:
        """Return the next jobs and the number of cores reserved for them, or None once closed."""

        def can_start() -> bool:
            # The lowest idle index starts first, because each thread warms up its own buffers.
            is_first_idle_worker = all(self._is_worker_busy[:worker_index])
            return bool(self._queue and self._free_core_count and is_first_idle_worker)

        with self._condition:
            self._condition.wait_for(lambda: self._is_closed or can_start())
            if self._is_closed:
                return None
            jobs_per_core = ceil(len(self._queue) / self._free_core_count)
            batch_size = min(jobs_per_core, self._max_batch_size)
            core_count = max(self._free_core_count // len(self._queue), 1)
            self._free_core_count -= core_count
            self._is_worker_busy[worker_index] = True
            self._condition.notify_all()
            return [self._queue.popleft() for _ in range(batch_size)], core_count

    def _run_batch(self, jobs: list[_Job[Item, Result]], core_count: int) -> None:
        active_jobs = [job for job in jobs if job.future.set_running_or_notify_cancel()]
        try:
            results = self._process_batch([job.item for job in active_jobs], core_count)
        except Exception as error:
            for job in active_jobs:
                job.future.set_exception(error)
        else:
            for job, result in zip(active_jobs, results, strict=True):
                job.future.set_result(result)
