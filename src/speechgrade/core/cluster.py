"""Other machines, for the work that can be spread over them: extraction, and the fits of a search."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol


class Cluster(Protocol):
    @property
    def cores(self) -> int: ...

    @property
    def gpus(self) -> int: ...

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T], *, gpu: bool = False) -> Iterator[R]:
        """In order. Each call has one core or one GPU, and is made again if its worker is lost."""


CLUSTER: ContextVar[Cluster | None] = ContextVar("cluster", default=None)
