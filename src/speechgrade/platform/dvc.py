"""DVC: makes the repository, reads the graph, runs its stages and versions folders outside it."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from speechgrade.core.errors import BusyError, SpeechgradeError
from speechgrade.core.files import digest, files_under, read_record_or_empty, signature, write_record
from speechgrade.core.workspace import Workspace


class StageFailedError(SpeechgradeError):
    """The stage has already told the user why."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.killed = status in (-9, 128 + 9)


def initialise(root: Path) -> None:
    """DVC needs a git repository. Its own files are among the workspace's."""
    from scmrepo.git import Git

    if not (root / ".git").exists():
        Git.init(str(root)).close()


def stages(workspace: Workspace, study: str) -> list[str]:
    """The study's stages in `dvc.yaml`, each after those it depends on."""
    from dvc.repo.reproduce import plan_repro

    with _repo(workspace) as repo:
        own = [stage for stage in repo.index.stages if stage.addressing.endswith(f"@{study}")]
        if not own:
            raise SpeechgradeError(f"dvc.yaml has no stages for {study}. Add it to `studies` at the top of that file.")
        return [stage.addressing for stage in plan_repro(repo.index.graph, own)]


def reproduce(workspace: Workspace, stage: str) -> bool:
    """Bring one stage up to date, as `dvc repro --single-item` does. Returns whether there was anything to do."""
    # Stages call the `speechgrade` command, which must be this one even if its environment is not activated.
    scripts = str(Path(sys.executable).parent)
    if not (path := os.environ.get("PATH", "")).startswith(scripts + os.pathsep):
        os.environ["PATH"] = scripts + os.pathsep + path
    with _repo(workspace) as repo:
        return bool(repo.reproduce([stage], single_item=True))


def track(workspace: Workspace, folder: Path) -> None:
    """`dvc add` a folder that no stage outputs, so that `dvc push` carries it. Cheap when nothing changed."""
    pointer, memo = folder.with_suffix(".dvc"), workspace.local / f"tracked/{folder.name}.json"

    def state() -> dict[str, str]:
        return {"files": digest([(str(path), signature(path)) for path in (pointer, *files_under(folder))])}

    if read_record_or_empty(memo) != state():
        with _repo(workspace) as repo:
            repo.add(str(folder), relink=False)
        write_record(memo, state())


@contextmanager
def _repo(workspace: Workspace) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.lock import LockError
    from dvc.repo import Repo
    from dvc.stage.exceptions import StageCmdFailedError

    # DVC shows its own progress and advice at the default level.
    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    try:
        with chdir(workspace.root), Repo(str(workspace.root)) as repo:
            repo.scm_context.quiet = True
            yield repo
    except DvcException as error:
        cause = error.__cause__ or error
        if isinstance(cause, StageCmdFailedError):
            raise StageFailedError(f"Stopped: {error}.", int(str(cause).rpartition(" ")[2])) from None
        if isinstance(cause, LockError):
            raise BusyError(f"DVC is busy in this workspace: {cause}") from None
        raise SpeechgradeError(f"DVC: {error}" + (f": {cause}" if cause is not error else "")) from None
