"""DVC: makes the repository, reads the graph, runs its stages and versions folders outside it."""

import json
import logging
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from speechgrade.core.errors import BusyError, DataError, SpeechgradeError
from speechgrade.core.files import digest, files_under, read_record_or_empty, signature, write_record
from speechgrade.core.progress import say
from speechgrade.core.workspace import Workspace

HASH = re.compile(r"md5: (\S+)")

Start = Callable[[str, str, dict[str, str]], int | None]
"""Given a stage's command, folder and environment, runs it and returns its status. With None, DVC runs it."""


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


def mend(workspace: Workspace) -> None:
    """DVC rewrites two of its files in place, so a kill or a full disk can leave half of one. Hold the run's lock."""
    import psutil
    from dvc.dvcfile import Lockfile
    from dvc.exceptions import DvcException

    claims, record = workspace.root / ".dvc/tmp/rwlock", workspace.root / "dvc.lock"
    # DVC takes a killed process for a running one until its parent has noticed, which in a container may be never.
    holders = set(map(int, re.findall(r'"pid": (\d+)', claims.read_text()))) if claims.exists() else set()
    if all(
        each.pid not in holders or each.info["status"] == psutil.STATUS_ZOMBIE
        for each in psutil.process_iter(["status"])
    ):
        claims.unlink(missing_ok=True)
    with _repo(workspace) as repo:
        try:
            Lockfile(repo, str(record)).load()
        except DvcException:
            say("dvc.lock cannot be read, so it is being made again. Finished stages come from DVC's cache.")
            record.replace(workspace.local / "unreadable.dvc.lock")


def reproduce(workspace: Workspace, stage: str, start: Start) -> bool:
    """Bring one stage up to date, as `dvc repro --single-item` does. Returns whether there was anything to do."""
    from dvc.stage import run

    def execute(executable: str, command: str, **options: Any) -> None:
        if (status := start(command, options["cwd"], options["env"])) is None:
            in_shell(executable, command, **options)
        elif status:
            raise run.StageCmdFailedError(command, status)

    # Stages call the `speechgrade` command, which must be this one even if its environment is not activated.
    scripts = str(Path(sys.executable).parent)
    if not (path := os.environ.get("PATH", "")).startswith(scripts + os.pathsep):
        os.environ["PATH"] = scripts + os.pathsep + path
    in_shell, run._run = run._run, execute
    try:
        with _repo(workspace) as repo:
            return bool(repo.reproduce([stage], single_item=True))
    finally:
        run._run = in_shell


def restore(workspace: Workspace, folder: Path) -> None:
    """Put a part of a tracked folder back as it was saved."""
    with _repo(workspace) as repo:
        repo.checkout([str(folder)], force=True)


def track(workspace: Workspace, folder: Path) -> None:
    """`dvc add` a folder that no stage outputs, so that `dvc push` carries it. Cheap when nothing changed."""
    pointer, memo = folder.with_suffix(".dvc"), _memo(workspace, folder)

    def state() -> dict[str, str | None]:
        files = digest([(str(path), signature(path)) for path in (pointer, *files_under(folder))])
        return {"files": files, "listing": _listing(folder)}

    if read_record_or_empty(memo) != state():
        with _repo(workspace) as repo:
            repo.add(str(folder), relink=False)
        write_record(memo, state())


def require_pulled(workspace: Workspace) -> None:
    """After `git pull` or `git checkout` alone, the tracked folders lack others' withdrawals, sides and champions.

    A run would use a patient who has withdrawn, and then save the older folders over theirs.
    """
    for folder in (workspace.data, workspace.champions):
        named, memo = _listing(folder), _memo(workspace, folder)
        if named in (None, known := read_record_or_empty(memo).get("listing")):
            continue
        stored, shared = _stored(workspace), bool(remotes(workspace))
        before, after = (_listed(stored[name]) if name in stored else {} for name in (known, named))
        # The user may have edited the folder since. So it is behind only where a file that was to change has not.
        changed = (path for path in {*before, *after} if before.get(path) != after.get(path))
        if any(_is_still(folder / path, before.get(path)) for path in changed) if named in stored else shared:
            pointer = folder.with_suffix(".dvc").relative_to(workspace.root)
            raise DataError(
                f"{pointer} names other files than its folder has. Run `dvc {'pull' if shared else 'checkout'}`. "
                f"If the folder is to stand as it is, delete {pointer}."
            )
        write_record(memo, {"listing": named})


def objects(workspace: Workspace) -> dict[str, Path]:
    """The files in the local cache, by their hash. Folders' listings are left out."""
    return {name: path for name, path in _stored(workspace).items() if not name.endswith(".dir")}


def drop(workspace: Workspace, names: Collection[str]) -> None:
    """Remove these objects from the local cache, and no others. `dvc gc` cannot be told that."""
    for name, path in objects(workspace).items():
        if name in names:
            path.unlink()
    # The run cache would offer results that can no longer be restored.
    needing = _needing(workspace, names)
    with _repo(workspace) as repo:
        for path in files_under(Path(repo.stage_cache.cache_dir)):
            if needing & set(HASH.findall(path.read_text(encoding="utf-8"))):
                path.unlink()


def commits_needing(workspace: Workspace, names: Collection[str]) -> list[str]:
    """Those whose `dvc.lock` or `.dvc` files lead to one of these objects."""

    def git(*arguments: str, given: str = "") -> list[str]:
        done = subprocess.run(["git", *arguments], cwd=workspace.root, input=given, capture_output=True, text=True)
        return done.stdout.split()

    wanted = "".join(f"{name}\n" for name in _needing(workspace, names))
    commits = git("rev-list", "--all", "--abbrev-commit") if wanted else []
    return [each for each in commits if git("grep", "-lF", "-f", "-", each, "--", "dvc.lock", "*.dvc", given=wanted)]


def remotes(workspace: Workspace) -> list[str]:
    with _repo(workspace) as repo:
        return list(repo.config["remote"])


def _memo(workspace: Workspace, folder: Path) -> Path:
    return workspace.local / f"tracked/{folder.name}.json"


def _listing(folder: Path) -> str | None:
    """The hash that its `.dvc` file gives."""
    pointer = folder.with_suffix(".dvc")
    found = HASH.search(pointer.read_text(encoding="utf-8")) if pointer.exists() else None
    return found[1] if found else None


def _listed(listing: Path) -> dict[str, str]:
    """The hash of each file of a folder, by its path there."""
    return {file["relpath"]: file["md5"] for file in json.loads(listing.read_bytes())}


def _is_still(path: Path, md5: str | None) -> bool:
    """None is a file that was not there."""
    if not md5 or not path.is_file():
        return not md5 and not path.exists()
    from dvc_data.hashfile.hash import file_md5

    return bool(file_md5(str(path)) == md5)


def _stored(workspace: Workspace) -> dict[str, Path]:
    with _repo(workspace) as repo:
        return {path.parent.name + path.name: path for path in files_under(Path(repo.cache.local.path))}


def _needing(workspace: Workspace, names: Collection[str]) -> set[str]:
    """These objects, and the listings of the folders that have one of them."""
    listings = {name: _listed(path) for name, path in _stored(workspace).items() if name.endswith(".dir")}
    return {*names, *(name for name, files in listings.items() if any(md5 in names for md5 in files.values()))}


@contextmanager
def _repo(workspace: Workspace) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.lock import LockError
    from dvc.repo import Repo
    from dvc.stage.exceptions import StageCmdFailedError

    # DVC shows its own progress and advice at the default level.
    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            chdir(workspace.root),
            Repo(str(workspace.root)) as repo,
        ):
            repo.scm_context.quiet = True
            yield repo
    except DvcException as error:
        cause = error.__cause__ or error
        if isinstance(cause, StageCmdFailedError):
            raise StageFailedError(f"Stopped: {error}.", int(str(cause).rpartition(" ")[2])) from None
        if isinstance(cause, LockError):
            raise BusyError(f"DVC is busy in this workspace: {cause}") from None
        raise SpeechgradeError(f"DVC: {error}" + (f": {cause}" if cause is not error else "")) from None
