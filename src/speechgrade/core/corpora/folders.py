"""Rows from the names of a folder's files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from speechgrade.core.errors import DataError, UsageError, count, name_some
from speechgrade.core.progress import say
from speechgrade.core.text import column_name, tidy

AUDIO_SUFFIXES = (
    ".wav", ".w64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".aif", ".aiff", ".caf",
    ".sph",
)  # fmt: skip
MAX_FIELDS = 8

Row = dict[str, str]


def audio_files(folder: Path) -> Iterator[str]:
    """Relative to the folder. Hidden files are left out: macOS writes a `._` one beside each that it copies."""
    seen = set()
    for parent, children, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith("."))
        start = Path(parent).relative_to(folder).as_posix()
        for name in sorted(names):
            if name.lower().endswith(AUDIO_SUFFIXES) and not name.startswith("."):
                yield name if start == "." else f"{start}/{name}"


def report_unmatched(folder: Path, rows: list[Row], unmatched: list[str], expected: str) -> None:
    if not rows:
        found = f"It has {name_some(unmatched)}." if unmatched else "It has no audio files."
        raise DataError(f"No file in {folder} is named as {expected}. {found}")
    if unmatched:
        say(f"Left out {count(len(unmatched), 'audio file')} not named as {expected}: {name_some(unmatched)}.")


def from_pattern(folder: Path, pattern: str) -> list[Row]:
    """`{name}` is a column's value, `*` any part of a name, and `**/` any folders."""
    lazy, greedy = (_expression(pattern, repeat) for repeat in ("+?", "+"))
    rows, unmatched, doubtful = [], [], []
    for name in audio_files(folder):
        if not (match := lazy.fullmatch(tidy(name))):
            unmatched.append(name)
        elif (other := greedy.fullmatch(tidy(name))) and other.groups() != match.groups():
            doubtful.append(name)
        else:
            rows.append({"path": str(folder / name), **{key: tidy(cell) for key, cell in match.groupdict().items()}})
    if doubtful:
        raise DataError(
            f"{pattern} fits these names in more than one way: {name_some(doubtful)}. Spell more of it out."
        )
    report_unmatched(folder, rows, unmatched, pattern)
    return rows


def _expression(pattern: str, repeat: str) -> re.Pattern[str]:
    parts, names = [], []
    tokens = re.split(r"(\{[^{}]*\}|\*\*/|\*)", tidy(pattern).replace("\\", "/").removeprefix("./"))
    for place, token in enumerate(tokens):
        if place % 2 == 0:
            parts.append(re.escape(token))
        elif token.startswith("*"):
            parts.append("(?:[^/]+/)*" if token == "**/" else "[^/]*?" if repeat == "+" else "[^/]*")
        elif not (name := column_name(token[1:-1])).isidentifier() or name == "path":
            raise UsageError(f"{token} in the pattern is not a name for a column.")
        else:
            parts.append(f"(?P={name})" if name in names else f"(?P<{name}>[^/]{repeat})")
            names.append(name)
    if "speaker" not in names or len(tokens) // 2 > MAX_FIELDS:
        raise UsageError(f"A pattern has {{speaker}}, and at most {MAX_FIELDS} fields: {{speaker}}/{{task}}.wav.")
    return re.compile("".join(parts), re.IGNORECASE)


def _unreadable(error: OSError) -> None:
    raise DataError(f"{error.filename} cannot be read: {error.strerror}.")
