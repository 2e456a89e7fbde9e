"""Ray: a cluster for the core's work. It is not imported or contacted until there is some."""

import logging
import socket
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from speechgrade.core.errors import SpeechgradeError, UsageError, count
from speechgrade.core.progress import say
from speechgrade.core.sources import code_digest

# How often a call is made again after its worker is lost. One that kills every worker must end some time.
RETRIES = 8


class RayCluster:
    def __init__(self, address: str) -> None:
        self.address = address

    @property
    def cores(self) -> int:
        return int(self._resources.get("CPU", 0))

    @property
    def gpus(self) -> int:
        return int(self._resources.get("GPU", 0))

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T], *, gpu: bool = False) -> Iterator[R]:
        workers = self.gpus if gpu else self.cores
        import ray

        # With no limit on its calls, a worker outlives a task on a GPU too, and keeps the encoder that it loaded.
        remote = ray.remote(num_cpus=1, num_gpus=int(gpu), max_calls=0, max_retries=RETRIES)(_call)
        # Held here, since `map` would end early without a word if its executor were collected.
        tasks = _Tasks(remote)
        try:
            yield from tasks.map(function, items, buffersize=3 * workers)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", error), SpeechgradeError):
                raise type(cause)(f"On the Ray cluster: {cause}") from None
            raise SpeechgradeError(f"Ray: {cause}\nFinished work is kept; run again.") from None

    @cached_property
    def _resources(self) -> dict[str, float]:
        if not find_spec("ray"):
            raise UsageError("RAY_ADDRESS is set, and Ray is not installed. Install speechgrade's `ray` extra.")
        import ray

        try:
            # Ray itself would go on trying for many minutes.
            if (place := urlsplit(f"//{self.address.rpartition('//')[2]}")).port:
                socket.create_connection((place.hostname, place.port), timeout=10).close()
            ray.init(self.address, ignore_reinit_error=True, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, ray.exceptions.RayError) as error:
            raise SpeechgradeError(
                f"Ray does not answer at {self.address} ({error}). Start it, or unset RAY_ADDRESS."
            ) from None
        resources: dict[str, float] = ray.cluster_resources()
        if not resources.get("CPU"):
            raise SpeechgradeError(f"The Ray cluster at {self.address} has no worker with a CPU.")
        cores, gpus = (int(resources.get(kind, 0)) for kind in ("CPU", "GPU"))
        say(f"Using the Ray cluster: {count(cores, 'core')}, {count(gpus, 'GPU')}.")
        return resources


class _Tasks(Executor):
    def __init__(self, remote: Any) -> None:
        self.remote = remote

    def submit[R](self, function: Callable[..., R], /, *arguments: Any, **_: Any) -> Future[R]:
        future: Future[R] = self.remote.remote(code_digest(), function, *arguments).future()
        return future


def _call[T, R](code: str, function: Callable[[T], R], item: T) -> R:
    if code_digest() != code:
        raise SpeechgradeError(f"{socket.gethostname()} has another version of speechgrade than this machine.")
    return function(item)
