"""Each recording's alignment and phone tokens, computed once and kept in the cache."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
from joblib import Parallel, delayed

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.cache import Cache
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.errors import DataError, Fault, ManifestError, name_some
from speechgrade.core.extraction import store, waveforms
from speechgrade.core.files import digest
from speechgrade.core.manifest import Manifest
from speechgrade.core.parallel import cores
from speechgrade.core.phonology import phones
from speechgrade.core.phonology.alignment import BEAMS, Alignment, Phone, align_english, read_textgrid
from speechgrade.core.phonology.profiles import Tokens
from speechgrade.core.progress import progress
from speechgrade.core.recordings import Recording

# More recordings than this pay for starting worker processes.
WORTH_PROCESSES = 50
# Seconds by which a TextGrid may outlast its audio.
SLACK = 0.03


def is_english(language: str) -> bool:
    return language.casefold().replace("_", "-").partition("-")[0] in ("en", "eng", "english")


def align(manifest: Manifest, recordings: Mapping[int, Recording], cache: Cache) -> dict[int, Alignment | str]:
    """By row: its phones, or why it has none. A TextGrid that cannot be used is a fault, not a failed alignment."""
    found: dict[int, Alignment | str] = {}
    columns = (manifest.column(name) for name in ("speaker", "alignment", "transcript", "language"))
    faults, spoken, foreign = [], {}, []
    for row, speaker, grid, transcript, language in zip(manifest.table.index, *columns, strict=True):
        if grid:
            try:
                found[row] = _checked(
                    read_textgrid(manifest.file(grid), speaker, recordings[row].segment), recordings[row], cache
                )
            except DataError as error:
                faults.append(Fault((row,), "alignment", f"{grid} {error}."))
        elif transcript and (not language or is_english(language)):
            spoken[row] = transcript
        else:
            foreign += [language] * bool(transcript)
            found[row] = "it has no TextGrid, and no English transcript"
    if faults:
        raise ManifestError(manifest.source, faults)
    if not spoken and all(isinstance(each, str) for each in found.values()):
        raise DataError(
            f"{manifest.source} needs a column `alignment` with each row's TextGrid, or for English a `transcript`."
            + f" For {name_some(sorted(set(foreign)))}, make TextGrids with the Montreal Forced Aligner."
            * bool(foreign)
        )
    aligner = ["pocketsphinx", version("pocketsphinx"), BEAMS]
    keys = {row: digest([aligner, recordings[row].audio, text]) for row, text in spoken.items()}
    new = {key: row for row, key in keys.items() if cache.alignment(key) is None}
    work = (delayed(_align)(recordings[row], spoken[row]) for row in new.values())
    done = Parallel(cores() if len(new) > WORTH_PROCESSES else 1, return_as="generator")(work)
    for key, result in zip(new, progress(done, "Aligning", len(new), "recordings"), strict=True):
        cache.add_alignment(key, json.dumps(result))
    for row, key in keys.items():
        stored = json.loads(cache.alignment(key) or "")
        found[row] = stored if isinstance(stored, str) else Alignment([Phone(*each) for each in stored[0]], stored[1])
    return {row: each if isinstance(each, str) or each.phones else "it has no phones" for row, each in found.items()}


@dataclass(frozen=True)
class TokenStore:
    encoder: Encoder
    recordings: Mapping[int, Recording]
    alignments: Mapping[int, Alignment]
    cache: Cache

    def fill(self) -> None:
        new = {key: row for row in self.alignments if self.cache.embedding(*(key := self._key(row))) is None}
        sounds = waveforms(self.recordings[row] for row in new.values())
        means = self.encoder.interval_means(sounds, (self._spans(row) for row in new.values()))
        done = zip(new, progress(means, "Encoding", len(new), "recordings"), strict=True)
        store(self.cache, ((*key, vectors) for key, vectors in done))

    def get(self, row: int, *, english: bool) -> Tokens:
        vectors, nowhere = self.cache.embedding(*self._key(row)), (0,) * len(phones.CONTRASTS)
        if vectors is None:
            raise DataError(f"{self.cache.path} lost tokens while they were being read. Run again.")
        sides = [phones.sides(phone.ipa, english=english) or nowhere for phone in self.alignments[row].phones]
        return Tokens(vectors.reshape(len(sides), -1), np.array(sides, np.int8))

    def _spans(self, row: int) -> list[tuple[float, float]]:
        return [(phone.start, phone.end) for phone in self.alignments[row].phones]

    def _key(self, row: int) -> tuple[str, str]:
        return f"{self.encoder.specs[0].version} tokens", digest([self.recordings[row].audio, self._spans(row)])


def _checked(alignment: Alignment, recording: Recording, cache: Cache) -> Alignment:
    probe = cache.probe(recording.audio)
    assert probe
    if alignment.phones and (end := alignment.phones[-1].end) > probe.samples / SAMPLE_RATE + SLACK:
        raise DataError(f"has phones until {end:.2f} s, and its audio lasts {probe.samples / SAMPLE_RATE:.2f} s")
    return alignment


def _align(recording: Recording, transcript: str) -> Alignment | str:
    return align_english(recording.waveform(), transcript)
