"""Atomic writes, content hashes and versioned JSON records. Standard library only."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speechgrade.core.errors import IntegrityError

FORMAT = 1
Record = dict[str, Any]


def digest(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def short(hash_: str) -> str:
    """A hash as names and messages show it."""
    return hash_[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def signature(path: str | Path) -> str:
    """Changes whenever the file does, without reading it. Empty if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (an idle run calls this for every recording)
    except OSError, ValueError:
        return ""
    # Editors and `cp -p` can restore the modification time, but not the change time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def files_under(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder at, which becomes `target` only if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.draft")
    try:
        yield draft
        for path in files_under(draft) if draft.is_dir() else [draft]:
            with path.open("ab") as file:
                os.fsync(file.fileno())
        if draft.is_dir() and target.is_dir():
            shutil.rmtree(target)
        draft.replace(target)
    finally:
        remove(draft)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_record(path: Path, record: Record) -> None:
    """Write a record, but leave the file untouched if it already holds it."""
    text = json.dumps({"format": FORMAT, **record}, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text)


def read_record(path: Path) -> Record:
    try:
        record: Record = json.loads(path.read_bytes())
    except ValueError as error:
        raise IntegrityError(f"{path} is damaged ({error}). Restore it from git or with `dvc checkout`.") from None
    if (found := record.pop("format", None)) != FORMAT:
        raise IntegrityError(f"{path} has format {found}, and this speechgrade reads {FORMAT}. Upgrade speechgrade.")
    return record


def read_records(folder: Path) -> list[Record]:
    return [read_record(path) for path in sorted(folder.glob("*.json"))]


def read_record_or_empty(path: Path) -> Record:
    return read_record(path) if path.exists() else {}
