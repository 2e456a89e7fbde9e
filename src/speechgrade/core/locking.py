"""One writer at a time in a workspace. The system releases these locks however their holder ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from speechgrade.core.errors import BusyError
from speechgrade.core.workspace import Workspace

RUN_VARIABLE = "SPEECHGRADE_RUN"


@contextmanager
def run_lock(workspace: Workspace, what: str) -> Iterator[None]:
    """Held for a whole run. Stages that the run starts inherit it."""
    if os.environ.get(RUN_VARIABLE) == str(workspace.root):
        yield
        return
    with _hold(workspace.local / "run.lock", what):
        os.environ[RUN_VARIABLE] = str(workspace.root)
        try:
            yield
        finally:
            del os.environ[RUN_VARIABLE]


@contextmanager
def stage_lock(workspace: Workspace, what: str) -> Iterator[None]:
    """A stage outlives a killed run, so it holds a lock of its own too."""
    with run_lock(workspace, what), _hold(workspace.local / "stage.lock", what):
        yield


@contextmanager
def _hold(path: Path, what: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock, holder = FileLock(path), path.with_suffix(".holder")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        who = holder.read_text() if holder.exists() else "another process"
        raise BusyError(f"This workspace is in use by {who}. Run again when it has ended.") from None
    try:
        holder.write_text(f"{what} (process {os.getpid()})")
        yield
    finally:
        lock.release()
