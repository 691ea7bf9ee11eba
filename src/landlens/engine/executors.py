"""Ordered parallel map on threads or on a Dask cluster."""

from __future__ import annotations

import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from landlens.errors import InputError, require_extra

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

# Each worker holds one block in memory.
_MAX_DEFAULT_WORKERS = 8
# A Dask worker may serve several runs concurrently.
_FUNCTION_CACHE_SIZE = 8
_CONNECTION_TIMEOUT_S = 10
_function_cache_lock = threading.Lock()


def get_default_worker_count() -> int:
    """Return the number of available cores, limited to 8."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    return min(core_count or 1, _MAX_DEFAULT_WORKERS)


class ThreadExecutor:
    """Executor on a pool of `worker_count` threads."""

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self._pool = ThreadPoolExecutor(worker_count, thread_name_prefix="landlens")

    def map(
        self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT]
    ) -> Iterator[ResultT]:
        return _map_in_order(
            lambda item: self._pool.submit(function, item), items, 2 * self.worker_count
        )

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class DaskExecutor:
    """Executor on a Dask scheduler address or client. Workers must share the file system."""

    def __init__(self, scheduler: Any) -> None:
        require_extra("cluster", "distributed", "`scheduler`")
        from distributed import Client

        self._is_client_owner = isinstance(scheduler, str)
        self._dataset_names: set[str] = set()
        self._client = scheduler
        if self._is_client_owner:
            try:
                self._client = Client(scheduler, timeout=_CONNECTION_TIMEOUT_S)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"No Dask scheduler responds at {scheduler}. Check the address in `scheduler` "
                    "and that the scheduler is running."
                ) from error

    def map(
        self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT]
    ) -> Iterator[ResultT]:
        from distributed.protocol.pickle import dumps

        # Each worker fetches a published dataset once. A task result, in contrast, is evicted from
        # idle workers and transferred again, with any model that the function holds.
        name = f"landlens-{uuid.uuid4().hex}"
        self._client.publish_dataset(dumps(function), name=name)
        self._dataset_names.add(name)
        thread_count = max(sum(self._client.nthreads().values()), 1)

        def submit_item(item: ItemT) -> Any:
            return self._client.submit(_DaskTask(name, item), key=f"landlens-{uuid.uuid4().hex}")

        try:
            yield from _map_in_order(submit_item, items, 3 * thread_count)
        finally:
            self._unpublish_function(name)

    def close(self) -> None:
        for name in list(self._dataset_names):
            self._unpublish_function(name)
        if self._is_client_owner:
            self._client.close()

    def _unpublish_function(self, name: str) -> None:
        if name in self._dataset_names:
            self._dataset_names.remove(name)
            with suppress(OSError):  # the scheduler may have stopped
                self._client.unpublish_dataset(name)


class _DaskTask:
    """Opaque callable, since Dask would traverse tuples and dataclasses in task arguments."""

    def __init__(self, function_name: str, item: Any) -> None:
        self.function_name, self.item = function_name, item

    def __call__(self) -> Any:
        with _function_cache_lock:
            function = _fetch_function(self.function_name)
        return function(self.item)


@lru_cache(maxsize=_FUNCTION_CACHE_SIZE)
def _fetch_function(name: str) -> Callable[[Any], Any]:
    from distributed import get_client
    from distributed.protocol.pickle import loads

    return loads(get_client().get_dataset(name))


def _map_in_order(
    submit_item: Callable[[ItemT], Any], items: Iterable[ItemT], max_pending: int
) -> Iterator[Any]:
    """Yield results in the order of `items`, with at most `max_pending` futures outstanding."""
    futures: deque[Any] = deque()
    try:
        for item in items:
            futures.append(submit_item(item))
            if len(futures) >= max_pending:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            with suppress(Exception):
                future.cancel()
