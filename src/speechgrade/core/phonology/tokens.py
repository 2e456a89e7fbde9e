"""Each recording's alignment and phone tokens, computed once and kept in the cache."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
from joblib import Parallel, delayed

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.cache import Cache, derived
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.errors import DataError, Fault, ManifestError, count
from speechgrade.core.extraction import store, waveforms
from speechgrade.core.files import digest
from speechgrade.core.manifest import Manifest
from speechgrade.core.parallel import cores
from speechgrade.core.phonology import phones
from speechgrade.core.phonology.alignment import BEAMS, Alignment, Phone, align_english, read_textgrid
from speechgrade.core.phonology.mfa import Aligner, Utterance
from speechgrade.core.phonology.profiles import Tokens
from speechgrade.core.progress import progress, say
from speechgrade.core.recordings import Recording, samples
from speechgrade.core.visits import patient_names

# More recordings than this pay for starting worker processes.
WORTH_PROCESSES = 50
# Seconds by which a TextGrid may outlast its audio.
SLACK = 0.03


def language_name(text: str) -> str:
    """
    >>> language_name("en-GB"), language_name("ES")
    ('en', 'es')
    """
    return "en" if text.casefold().replace("_", "-").partition("-")[0] in ("en", "eng", "english") else text.casefold()


def align(
    manifest: Manifest, recordings: Mapping[int, Recording], cache: Cache, mfa: Mapping[str, Aligner]
) -> dict[int, Alignment | str]:
    """By row: its phones, or why it has none. A TextGrid that cannot be used is a fault, not a failed alignment."""
    found: dict[int, Alignment | str] = {}
    columns = [patient_names(manifest.table), *map(manifest.column, ("speaker", "alignment", "transcript", "language"))]
    faults, spoken = [], dict[str, dict[int, Utterance]]()
    for row, patient, speaker, grid, transcript, language in zip(manifest.table.index, *columns, strict=True):
        if grid:
            try:
                found[row] = _checked(
                    read_textgrid(manifest.file(grid), speaker, recordings[row].segment), recordings[row], cache
                )
            except DataError as error:
                faults.append(Fault((row,), "alignment", f"{grid} {error}."))
        elif transcript:
            spoken.setdefault(language_name(language or "en"), {})[row] = Utterance(
                patient, recordings[row], transcript
            )
        else:
            found[row] = "it has no TextGrid and no transcript"
    if faults:
        raise ManifestError(manifest.source, faults)
    aligners = {language_name(language): aligner for language, aligner in mfa.items()}
    for language, utterances in spoken.items():
        if language in aligners or language == "en":
            found |= _remembered(utterances, aligners.get(language), cache)
        else:
            found |= dict.fromkeys(utterances, f"no Montreal Forced Aligner model is named for {language}")
    return {row: each if isinstance(each, str) or each.phones else "it has no phones" for row, each in found.items()}


def _remembered(utterances: dict[int, Utterance], mfa: Aligner | None, cache: Cache) -> dict[int, Alignment | str]:
    sphinx = ["pocketsphinx", version("pocketsphinx"), BEAMS]
    keys = {row: digest([sphinx, each.recording.audio, each.transcript]) for row, each in utterances.items()}
    keys = {
        row: derived(utterances[row].recording.audio, key)
        for row, key in (mfa.keys(utterances) if mfa else keys).items()
    }
    new = {row: utterances[row] for row, key in keys.items() if cache.alignment(key) is None}
    if mfa and new:
        say(f"Aligning {count(len(new), 'recording')} with the Montreal Forced Aligner.")
        done = mfa.align(new).values()
    else:
        work = (delayed(_align)(each.recording, each.transcript) for each in new.values())
        done = Parallel(cores() if len(new) > WORTH_PROCESSES else 1, return_as="generator")(work)
    for row, result in zip(new, progress(done, "Aligning", len(new), "recordings"), strict=True):
        cache.add_alignment(keys[row], json.dumps(result))
    stored = {row: json.loads(cache.alignment(key) or "") for row, key in keys.items()}
    return {
        row: each if isinstance(each, str) else Alignment([Phone(*phone) for phone in each[0]], each[1])
        for row, each in stored.items()
    }


@dataclass(frozen=True)
class TokenStore:
    encoder: Encoder
    recordings: Mapping[int, Recording]
    alignments: Mapping[int, Alignment]
    cache: Cache

    def fill(self) -> None:
        new = {key: row for row in self.alignments if self.cache.embedding(*(key := self._key(row))) is None}
        if not new:
            return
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
        return f"{self.encoder.specs[0].version} tokens", derived(self.recordings[row].audio, digest(self._spans(row)))


def _checked(alignment: Alignment, recording: Recording, cache: Cache) -> Alignment:
    seconds = samples({recording.audio: recording}, cache)[recording.audio] / SAMPLE_RATE
    if alignment.phones and (end := alignment.phones[-1].end) > seconds + SLACK:
        raise DataError(f"has phones until {end:.2f} s, and its audio lasts {seconds:.2f} s")
    return alignment


def _align(recording: Recording, transcript: str) -> Alignment | str:
    return align_english(recording.waveform(), transcript)
