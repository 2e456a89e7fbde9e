"""The models that the service holds. It follows their alias, and keeps what it has while the registry is away."""

import gc
import textwrap
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.errors import BusyError, UnknownError
from speechgrade.core.grading import Grader
from speechgrade.core.progress import say
from speechgrade.core.routing import Entry, route
from speechgrade.core.workspace import MODELS, Workspace
from speechgrade.platform.mlflow import Registry, connect

POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Served:
    entry: Entry
    lock: str
    card: str
    grader: Grader


class Host:
    def __init__(self, workspace: Workspace | None, alias: str) -> None:
        self.workspace, self.alias = workspace, alias
        self.entries: list[Entry] = []
        self.served: dict[str, Served] = {}
        self.problems: dict[str, str] = {}
        """By model, or under "" for the registry itself."""
        self._stopped = threading.Event()

    def choose(self, study: str, aetiology: str) -> Served:
        """A request keeps the model that it was given, whatever is promoted meanwhile."""
        if not self.served:
            raise BusyError(f"No model has the alias @{self.alias} yet.")
        entry = route(self.entries, study.strip(), aetiology)
        if not (served := self.served.get(entry.name)):
            raise UnknownError(f"Model '{entry.name}' has no @{self.alias} that can be served, and no other stands in.")
        return served

    def refresh(self) -> None:
        problems = {}
        try:
            with connect(self.workspace) as registry:
                entries, served = registry.entries(self.alias), {}
                for entry in (entry for entry in entries if entry.version):
                    try:
                        served[entry.name] = self._load(registry, entry)
                    except Exception as error:  # Whatever is wrong with one model, the others go on.
                        problems[entry.name] = f"Version {entry.version} of '{entry.name}' does not load: {error}"
                        served |= {name: each for name, each in self.served.items() if name == entry.name}
            replaced = any(
                name not in served or served[name].grader is not old.grader for name, old in self.served.items()
            )
            self.entries, self.served = entries, served
            if replaced:
                gc.collect()
        except Exception as error:  # A registry that is down raises its client's, its database's or the system's.
            problems[""] = f"The registry does not answer, so the models stay as they are: {error}"
        for name in problems.keys() - self.problems.keys():
            say(problems[name])
        self.problems = problems

    def follow(self) -> None:
        """Until `stop`. A model that does not load is costly to try, so it is tried less often."""
        while not self._stopped.wait(POLL_SECONDS * (10 if self.problems.keys() - {""} else 1)):
            self.refresh()

    def stop(self) -> None:
        self._stopped.set()

    def _load(self, registry: Registry, entry: Entry) -> Served:
        version: Any = registry.client.get_model_version(entry.name, entry.version)
        lock, card = version.tags.get("lock"), textwrap.dedent(version.description or "")
        if (held := self.served.get(entry.name)) and held.lock == lock:
            return Served(entry, lock, card, held.grader)
        with registry.fetch(f"{MODELS}{entry.name}/{entry.version}") as (folder, _):
            grader = Grader(folder)
            twins = [
                each.grader.encoder
                for each in self.served.values()
                if each.grader.encoder.specs == grader.encoder.specs
            ]
            grader.encoder = twins[0] if twins else grader.encoder
            # The weights are read, and the kernels built, before a patient waits for them.
            grader.encoder.embed([np.sin(np.arange(SAMPLE_RATE * tenths / 10)) for tenths in range(2, 10)])
        say(f"Serving version {entry.version} of model '{entry.name}'.")
        return Served(entry, lock, card, grader)
