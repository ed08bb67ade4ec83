import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from shiftgraph.utils import parallel
from shiftgraph.utils.torch_threads import map_with_thread_limit


def test_map_in_threads_keeps_the_order_and_reads_only_a_little_ahead():
    items = iter(range(100))
    results = parallel.map_in_threads(lambda item: item * 2, items, 3)
    assert [next(results), next(results)] == [0, 2]
    assert next(items) < 10


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_get_fork_obstacle_detects_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert "memfd_create" in parallel.get_fork_unavailable_reason()


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("", 5), ("0", 5), ("4,2", 5)])
def test_compute_thread_count_follows_omp_num_threads(value, expected, monkeypatch):
    monkeypatch.setattr(parallel, "count_cpu_cores", lambda: 5)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert parallel.get_compute_thread_count() == expected


def test_map_with_thread_limit_changes_only_the_workers_thread_count():
    def get_thread_counts(_):
        """Return this worker's count, and that of a thread that it starts."""
        with ThreadPoolExecutor(1) as pool:
            return torch.get_num_threads(), pool.submit(torch.get_num_threads).result()

    original_count = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        results = map_with_thread_limit(get_thread_counts, range(9), 2)
        observed = {(*counts, torch.get_num_threads()) for counts in results}
        (worker_info,) = map_with_thread_limit(lambda _: torch.__config__.parallel_info(), [0], 2)
    finally:
        torch.set_num_threads(original_count)
    assert observed == {(2, 4, 4)}
    assert "mkl_get_max_threads() : 4" not in worker_info
