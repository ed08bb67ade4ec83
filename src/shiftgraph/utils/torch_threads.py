"""Per-thread limits on PyTorch's intra-op parallelism, which leave the host's setting alone."""

import ctypes
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import cache, partial

import torch
from threadpoolctl import ThreadpoolController

from shiftgraph.utils.parallel import Item, Result, map_in_threads


def map_with_thread_limit(
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Generator[Result]:
    """Run `map_in_threads`, dividing PyTorch's intra-op threads among the workers."""
    threads_per_worker = max(torch.get_num_threads() // worker_count, 1)
    initializer = partial(create_thread_limiter(), threads_per_worker)
    return map_in_threads(function, items, worker_count, initializer)


@cache
def create_thread_limiter() -> Callable[[int], None]:
    """Return a function that sets PyTorch's intra-op thread count for the calling thread only.

    `torch.set_num_threads` is process-wide, whereas OpenMP keeps one count per thread.
    """
    # Microsoft's OpenMP is excluded: its count is process-wide, and PyTorch does not use it.
    openmp = ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])
    torch_library = ctypes.CDLL(torch._C.__file__)

    def limit_threads(thread_count: int) -> None:
        torch.get_num_threads()  # a thread's first call to PyTorch resets its count
        openmp.limit(limits=thread_count)
        # PyTorch's statically linked MKL follows OpenMP, unless the host has set its count.
        with suppress(AttributeError):  # not every build has MKL
            torch_library.MKL_Set_Num_Threads_Local(thread_count)

    return limit_threads
