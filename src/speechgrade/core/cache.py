"""What is already known about audio, by its content: file hashes, decoding results, alignments and embeddings.

One SQLite file, so a write is atomic, a killed run keeps what it committed, and two writers take turns.
"""

import json
import math
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.errors import IntegrityError, SpeechgradeError
from speechgrade.core.files import FORMAT, file_digest, signature

FILE = "cache.sqlite"
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, signature TEXT, hash TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS probes (audio TEXT PRIMARY KEY, facts TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS sketches (audio TEXT PRIMARY KEY, sketch BLOB);
CREATE TABLE IF NOT EXISTS coherences (pair TEXT PRIMARY KEY, coherence REAL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS alignments (key TEXT PRIMARY KEY, result TEXT);
CREATE TABLE IF NOT EXISTS embeddings (
    version TEXT, audio TEXT, checksum INTEGER, vector BLOB, UNIQUE (version, audio)
);
PRAGMA user_version = {FORMAT};
"""


class Probe(NamedTuple):
    sound: str
    """A hash of the decoded samples, which is the same for a WAV and its FLAC."""
    samples: int
    silent: bool
    rate: int
    clipped: float
    level: float
    active: float
    snr: float
    noise: list[float | None]
    """These four are as in `acoustics.Levels`."""


def derived(audio: str, detail: str) -> str:
    """The key of something made from a recording. It starts with the recording's own, so that `forget` finds it."""
    return f"{audio} {detail}"


class Cache:
    """Use as a context manager. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.path = folder / FILE if folder else None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")

    def __enter__(self) -> Self:
        try:
            self.db = sqlite3.connect(self.path or ":memory:", timeout=600)
            if (found := self.db.execute("PRAGMA user_version").fetchone()[0]) not in (0, FORMAT):
                raise IntegrityError(f"{self.path} has format {found}. Upgrade speechgrade, or delete the file.")
            if not found:
                self.db.executescript(SCHEMA)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.db.close()
        if isinstance(error, sqlite3.Error):
            raise self._explain(error) from None

    def copy_to(self, folder: Path) -> None:
        """As that folder's cache, unless it has one."""
        if not (folder / FILE).exists():
            with Cache(folder) as copy:
                self.db.backup(copy.db)

    def file_hashes(self, paths: Iterable[Path], most_bytes: float = math.inf) -> dict[Path, str]:
        """The hash of each file that can be read. A file that has not changed is not read again."""
        hashes, new = {}, []
        for path in dict.fromkeys(paths):
            if not (now := signature(path)) or not path.is_file() or path.stat().st_size > most_bytes:
                continue
            name = str(path.absolute())
            if row := self._one("SELECT hash FROM files WHERE path = ? AND signature = ?", name, now):
                hashes[path] = row[0]
                continue
            try:
                hashes[path] = file_digest(path)
            except OSError:
                continue  # Decoding it fails too, and says why.
            new.append((name, now, hashes[path]))
        self._insert("files", new)
        return hashes

    def probe(self, audio: str) -> Probe | None:
        row = self._one("SELECT facts FROM probes WHERE audio = ?", audio)
        return Probe(*json.loads(row[0])) if row else None

    def add_probes(self, probes: Sequence[tuple[str, Probe, bytes | None]]) -> None:
        """Store (audio, probe, sketch) rows."""
        self._insert("sketches", [(audio, sketch) for audio, _, sketch in probes if sketch is not None])
        self._insert("probes", [(audio, json.dumps(probe)) for audio, probe, _ in probes])

    def has_sketch(self, audio: str) -> bool:
        return bool(self._one("SELECT 1 FROM sketches WHERE audio = ?", audio))

    def sketch(self, audio: str) -> bytes:
        return bytes(self._one("SELECT sketch FROM sketches WHERE audio = ?", audio)[0])

    def coherence(self, pair: str) -> float | None:
        row = self._one("SELECT coherence FROM coherences WHERE pair = ?", pair)
        return float(row[0]) if row else None

    def add_coherences(self, coherences: dict[str, float]) -> None:
        self._insert("coherences", list(coherences.items()))

    def alignment(self, key: str) -> str | None:
        row = self._one("SELECT result FROM alignments WHERE key = ?", key)
        return str(row[0]) if row else None

    def add_alignment(self, key: str, result: str) -> None:
        self._insert("alignments", [(key, result)])

    def embedding(self, version: str, audio: str) -> NDArray[np.float32] | None:
        """None if it was never stored, or if what is stored is damaged."""
        row = self._one("SELECT checksum, vector FROM embeddings WHERE version = ? AND audio = ?", version, audio)
        return np.frombuffer(row[1], "<f4") if row and zlib.crc32(row[1]) == row[0] else None

    def add_embeddings(self, rows: Iterable[tuple[str, str, NDArray[np.float32]]]) -> None:
        """Store (version, audio, vector) rows in one transaction."""
        blobs = [(version, audio, vector.astype("<f4").tobytes()) for version, audio, vector in rows]
        self._insert("embeddings", [(version, audio, zlib.crc32(blob), blob) for version, audio, blob in blobs])

    def keep_only(self, version: str, audio: Iterable[str]) -> set[str]:
        """Drop every other embedding, and give its room back. Returns which of these are there."""
        wanted, rows = set(audio), self.db.execute("SELECT version, audio FROM embeddings").fetchall()
        if stale := [row for row in rows if row[0] != version or row[1] not in wanted]:
            with self.db:
                self.db.executemany("DELETE FROM embeddings WHERE version = ? AND audio = ?", stale)
        return {key for own, key in rows if own == version} & wanted

    def forget(self, audio: Collection[str]) -> None:
        """Remove all that is known of some recordings, and leave none of its bytes in the file."""
        self.db.create_function("theirs", 1, lambda key: key.partition(" ")[0] in audio)
        keys = {"files": "hash", "probes": "audio", "sketches": "audio", "alignments": "key", "embeddings": "audio"}
        with self.db:
            for table, key in keys.items():
                self.db.execute(f"DELETE FROM {table} WHERE theirs({key})")
        self.db.execute("VACUUM")

    def _one(self, query: str, *values: str) -> Any:
        return self.db.execute(query, values).fetchone()

    def _insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        if rows:
            with self.db:
                self.db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def _explain(self, error: sqlite3.Error) -> SpeechgradeError:
        if isinstance(error, sqlite3.OperationalError):
            return SpeechgradeError(f"{self.path} cannot be written: {error}. Finished work is kept; run again.")
        return IntegrityError(f"{self.path} is damaged ({error}). It is only a cache: delete it and run again.")
