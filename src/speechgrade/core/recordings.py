"""From a manifest's rows to recordings that are known to decode."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import lru_cache, partial
from pathlib import Path

from speechgrade.core import acoustics, audio, copies
from speechgrade.core.audio import WHOLE, Segment, Sound, Waveform
from speechgrade.core.cache import Cache, Probe
from speechgrade.core.errors import AudioError, DataError, Fault, ManifestError
from speechgrade.core.files import digest, file_digest, signature
from speechgrade.core.manifest import Manifest, blank_faults
from speechgrade.core.parallel import threaded_map
from speechgrade.core.progress import progress

SILENT = "is silent"
COMMIT_PROBES = 2000


@dataclass(frozen=True)
class Recording:
    file: Path
    file_hash: str
    segment: Segment = WHOLE

    @property
    def audio(self) -> str:
        """Names the content, whatever the file is called."""
        return self.file_hash if self.segment == WHOLE else digest([self.file_hash, astuple(self.segment)])

    def decode(self) -> Sound:
        sound = audio.decode(self.file, self.segment)
        # Otherwise the new sound would be stored under the old content's name.
        if _hash_now(self.file, signature(self.file)) != self.file_hash:
            raise AudioError("changed while it was being read; run again")
        return sound

    def waveform(self) -> Waveform:
        try:
            return self.decode().waveform
        except AudioError as error:
            raise AudioError(f"{self.file} {error}.") from None


@lru_cache(maxsize=64)
def _hash_now(file: Path, _signature: str) -> str:
    """Remembered, so that a long file with many segments is hashed once."""
    return file_digest(file)


@dataclass(frozen=True)
class Inspection:
    """By row number: the recordings that decode, what decoding found, and why the others cannot be used."""

    recordings: dict[int, Recording]
    probes: dict[int, Probe]
    problems: dict[int, str]


def audio_cells(manifest: Manifest) -> dict[int, tuple[str, str, str, str]]:
    """Path, start, end and channel, of each row that has a path."""
    table = manifest.table.reindex(columns=["path", "start", "end", "channel"], fill_value="")
    return {row: (path, start, end, channel) for row, path, start, end, channel in table.itertuples() if path}


def parse_segments(manifest: Manifest) -> tuple[dict[int, Segment], dict[int, str]]:
    """By row: the part of its file that it selects, or else what is wrong with its cells."""
    segments, problems = {}, {}
    for row, (_, start, end, channel) in audio_cells(manifest).items():
        try:
            segments[row] = parse_segment(start, end, channel, manifest.decimal) if start or end or channel else WHOLE
        except DataError as error:
            problems[row] = str(error)
    return segments, problems


def inspect(manifest: Manifest, cache: Cache, *, sketch: bool = False) -> Inspection:
    """With `sketch`, the cache also gets what the search for copies needs."""
    paths, (segments, problems) = manifest.table["path"].to_dict(), parse_segments(manifest)
    files = {row: manifest.file(paths[row]) for row in segments}
    hashes, recordings = cache.file_hashes(files.values(), audio.MAX_BYTES), {}
    for row, file in files.items():
        if file in hashes:
            recordings[row] = Recording(file, hashes[file], segments[row])
        elif not signature(file):
            problems[row] = f"{paths[row]} does not exist. Paths are relative to the manifest's folder."
        elif file.stat().st_size > audio.MAX_BYTES:
            problems[row] = f"{paths[row]} {audio.TOO_LARGE}."
        else:
            problems[row] = f"{paths[row]} is not a file that can be read."

    distinct = {recording.audio: recording for recording in recordings.values()}
    results: dict[str, Probe | AudioError | None] = {key: cache.probe(key) for key in distinct}
    new = [key for key, probe in results.items() if probe is None or (sketch and not cache.has_sketch(key))]
    probed = progress(
        threaded_map(partial(_probe, sketch=sketch), map(distinct.__getitem__, new)),
        "Checking audio",
        len(new),
        "recordings",
    )
    unsaved = []
    for key, result in zip(new, probed, strict=True):
        if isinstance(result, AudioError):
            results[key] = result
        else:
            results[key] = result[0]
            unsaved.append((key, *result))
        if len(unsaved) >= COMMIT_PROBES:
            cache.add_probes(unsaved)
            unsaved = []
    cache.add_probes(unsaved)

    probes = {}
    for row, recording in recordings.items():
        if isinstance(known := results[recording.audio], Probe):
            probes[row] = known
        else:
            problems[row] = f"{paths[row]} {known}."
    return Inspection({row: recordings[row] for row in probes}, probes, problems)


def usable_recordings(manifest: Manifest, cache: Cache) -> list[Recording]:
    """Every row's recording, or an error with every row that has none. Labels and leaks are not looked at."""
    found = inspect(manifest, cache)
    if faults := blank_faults(manifest) + [Fault((row,), "audio", text) for row, text in found.problems.items()]:
        raise ManifestError(manifest.source, faults)
    return list(found.recordings.values())


def samples(recordings: Mapping[str, Recording], cache: Cache) -> dict[str, int]:
    """Each one's length. A clone's cache may not know it yet."""
    known = {key: probe.samples for key in recordings if (probe := cache.probe(key))}
    new = [key for key in recordings if key not in known]
    return known | dict(zip(new, threaded_map(lambda key: len(recordings[key].waveform()), new), strict=True))


def parse_segment(start: str, end: str, channel: str, decimal: str = ".") -> Segment:
    """
    >>> parse_segment("0,5", "", "1", decimal=",")
    Segment(start=0.5, end=None, channel=1)
    """

    def number(name: str, text: str, meaning: str) -> float:
        try:
            value = float(text.replace(decimal, "."))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf or (name == "channel" and not value.is_integer()):
            raise DataError(f"{name} is '{text}', and must be {meaning}.")
        return value

    seconds = f"a number of seconds, such as 1{decimal}5"
    segment = Segment(
        number("start", start, seconds) if start else 0.0,
        number("end", end, seconds) if end else None,
        int(number("channel", channel, "a channel's number, counted from 0")) if channel else None,
    )
    if segment.end is not None and segment.end <= segment.start:
        raise DataError(f"end ({end}) must be after start ({start or 0}).")
    return segment


def probe_of(sound: Sound) -> Probe:
    waveform, rate, clipped = sound
    name, silent = hashlib.sha256(waveform.data).hexdigest(), audio.is_silent(waveform)
    return Probe(name, len(waveform), silent, rate, clipped, *acoustics.measure(waveform))


def _probe(recording: Recording, *, sketch: bool) -> tuple[Probe, bytes | None] | AudioError:
    try:
        sound = recording.decode()
    except AudioError as error:
        return error
    return probe_of(sound), copies.sketch(sound.waveform) if sketch else None
