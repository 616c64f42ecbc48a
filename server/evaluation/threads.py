"""Threads that each compute on one core.

Small operators scale better across threads than within them, and a result computed on one core
does not depend on how many the machine has.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import torch

_starting = threading.Lock()


def _compute_alone() -> None:
    """Give this thread one core and no gradients, and leave other threads as they were."""
    torch.set_grad_enabled(False)
    # Once glibc has freed a block this large it keeps smaller ones, and stops asking the kernel
    # for fresh pages at every layer.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    with _starting:
        default = torch.get_num_threads()
        torch.set_num_threads(1)
        # That also set the count which new threads begin with; only another thread can undo it.
        restore = threading.Thread(target=torch.set_num_threads, args=(default,))
        restore.start()
        restore.join()


@cache
def _pool(role: str, size: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(size, f"intfedsv-{role}", _compute_alone)
    # All start now: one still starting after the work is done would show its count to new threads.
    started = threading.Barrier(size)
    list(pool.map(lambda _: started.wait(), range(size)))
    return pool


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Threads:
    """Coordinators prepare blocks of coalitions, and hand their batches to computing threads."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._computing = _pool("compute", self.cores)
        self._coordinating = _pool("coordinate", 2 * self.cores + 2)  # room for two callers

    def compute[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        return list(_in_order(self._computing, function, items, 2 * self.cores))

    def coordinate[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], at_once: int
    ) -> Iterator[Result]:
        return _in_order(self._coordinating, function, items, at_once)

    def call[Result](self, function: Callable[[], Result]) -> Result:
        return self._coordinating.submit(function).result()


def _in_order[Item, Result](
    pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Like `pool.map`, with at most `ahead` items under way or waiting to be collected."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) == ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
