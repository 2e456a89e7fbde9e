"""The threads that an encoder runs on."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch


class Hands:
    """Whoever does a step's parts. Here it is the caller, as training's gradients need."""

    @property
    def hands(self) -> int:
        return 1

    def share[T, R](self, function: Callable[[T], R], parts: Sequence[T]) -> list[R]:
        return [function(part) for part in parts]


class Crew(ThreadPoolExecutor, Hands):
    """One worker a core, on which torch uses one thread. So rounding does not depend on the number of cores.

    Each worker takes a pack of its own, and none waits for another or for Python. When the packs run out, those that
    are idle take parts of the others' steps.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size, thread_name_prefix="encoder")
        self.size = size
        self._jobs: set[Future[Any]] = set()
        original, started = torch.get_num_threads(), threading.Barrier(size)

        def limit(_: int) -> None:
            torch.get_num_threads()  # Takes the starting value now, which would otherwise overwrite ours later.
            torch.set_num_threads(1)
            started.wait()

        list(self.map(limit, range(size)))
        # torch keeps a count for each thread, but the last one set is also what new threads start with.
        torch.set_num_threads(original)

    def submit[R](self, function: Callable[..., R], /, *arguments: Any, **keywords: Any) -> Future[R]:
        job = super().submit(function, *arguments, **keywords)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    @property
    def hands(self) -> int:
        """How many workers each job can have at present."""
        return max(1, self.size // max(1, len(self._jobs)))

    def share[T, R](self, function: Callable[[T], R], parts: Sequence[T]) -> list[R]:
        """Apply a function to each part. The caller starts at the front, and idle workers at the back."""
        if self.hands == 1:
            return super().share(function, parts)
        helped = torch.inference_mode()(function)
        offers = [ThreadPoolExecutor.submit(self, helped, part) for part in reversed(parts)][::-1]
        # An offer that nobody took is done here, so no worker waits on a queue.
        return [function(part) if offer.cancel() else offer.result() for part, offer in zip(parts, offers, strict=True)]
