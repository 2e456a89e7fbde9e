"""Threads over a stream of work, with bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def cores() -> int:
    return os.process_cpu_count() or 1


def threaded_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    with ThreadPoolExecutor(cores()) as pool:
        yield from pool.map(function, items, buffersize=2 * cores())
