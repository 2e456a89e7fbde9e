"""Recordings that a clinician asked the service to keep: their files, and a manifest that awaits their labels."""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd
from filelock import FileLock

from speechgrade.core.errors import DataError
from speechgrade.core.files import Record, atomic
from speechgrade.core.manifest import REQUIRED
from speechgrade.core.sheets import Header, read_sheet, write_sheet
from speechgrade.core.withdrawn import is_withdrawn
from speechgrade.core.workspace import StudyPaths


class Upload(NamedTuple):
    name: str
    task: str
    content: bytes


def keep(study: StudyPaths, speaker: str, uploads: Sequence[Upload], cells: Record) -> str:
    """As one more visit, whose name it returns. Nothing that the caller sent becomes part of a path."""
    now = datetime.now(UTC)
    visit = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    shared = {
        "speaker": speaker,
        "visit": visit,
        "recorded_at": now.isoformat(timespec="seconds"),
        "label": "",
        **cells,
    }
    with editing(study) as tables, atomic(study.uploads.parent / visit) as draft:
        if is_withdrawn(study.workspace, speaker):
            raise DataError("This patient has withdrawn their consent, so their recordings cannot be kept.")
        draft.mkdir()
        for number, upload in enumerate(uploads, start=1):
            suffix = PurePath(upload.name).suffix.lower()
            name = f"{number}{suffix if re.fullmatch(r'[.][a-z0-9]{2,4}', suffix) else '.audio'}"
            (draft / name).write_bytes(upload.content)
            tables.append(pd.DataFrame([{"path": f"{visit}/{name}", "task": upload.task, **shared}]))
    return visit


@contextmanager
def editing(study: StudyPaths) -> Iterator[list[pd.DataFrame]]:
    """The manifest's rows, with any labels that were typed into it. They are written back if the block ends well."""
    study.uploads.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(study.uploads.with_name(".lock")):
        tables = [read_sheet(study.uploads, Header(REQUIRED))[0]] if study.uploads.exists() else []
        yield tables
        write_sheet(study.uploads, pd.concat(tables).fillna(""))
