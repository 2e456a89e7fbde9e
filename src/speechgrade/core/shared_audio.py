"""Audio that is under two speakers without being identical: overlapping segments, and altered copies."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate

import pandas as pd

from speechgrade.core import copies
from speechgrade.core.audio import Segment
from speechgrade.core.cache import Cache
from speechgrade.core.files import digest
from speechgrade.core.parallel import threaded_map
from speechgrade.core.progress import progress
from speechgrade.core.recordings import Inspection

# Times in a spreadsheet are rounded, so neighbouring segments may overlap by this many seconds.
ROUNDING = 0.02
# 256 MB.
HELD_SAMPLES = 1 << 26


def overlapping(
    files: pd.Series[str], segments: Mapping[int, Segment], patients: pd.Series[str]
) -> list[tuple[int, int]]:
    """Pairs of rows that give different patients some of the same samples."""
    owners = pd.DataFrame({"file": files, "patient": patients}).dropna().drop_duplicates()
    shared, pairs = files[files.isin(owners["file"][owners["file"].duplicated()]) & patients.notna()], []
    patient = patients[shared.index].to_dict()
    for rows in shared.groupby(shared).groups.values():
        # For each patient and channel, the row that has reached furthest.
        playing: dict[tuple[str, int | None], tuple[float, int]] = {}
        for row in sorted((row for row in rows.tolist() if row in segments), key=lambda row: segments[row].start):
            own = segments[row]
            playing = {key: last for key, last in playing.items() if last[0] > own.start + ROUNDING}
            heard = (
                r
                for (who, channel), (_, r) in playing.items()
                if who != patient[row] and (None in (channel, own.channel) or channel == own.channel)
            )
            if (other := next(heard, None)) is not None:
                pairs.append((other, row))
            key = patient[row], own.channel
            playing[key] = max(playing.get(key, (0, row)), (own.end or math.inf, row))
    return pairs


def altered_copies(audio: Inspection, patients: pd.Series[str], cache: Cache) -> list[tuple[int, int]]:
    """Pairs of rows of different patients, from different files, that hold one utterance."""
    patient = patients.dropna().to_dict()
    by_sound: dict[str, int] = {}
    for row, probe in audio.probes.items():
        if row in patient and not probe.silent:
            by_sound.setdefault(probe.sound, row)
    # In an order that the manifest's does not change, so that what was compared once is known again.
    rows = [row for _, row in sorted(by_sound.items())]
    recordings = [audio.recordings[row] for row in rows]
    owners = pd.factorize(pd.Series([patient[row] for row in rows], dtype=object))[0].tolist()
    proposals = {
        digest([recordings[each.first].audio, recordings[each.second].audio, *each[2:]]): each
        for each in copies.propose([cache.sketch(recording.audio) for recording in recordings], owners)
        if recordings[each.first].file_hash != recordings[each.second].file_hash
    }

    scores = {key: cache.coherence(key) for key in proposals}
    new = [key for key, score in scores.items() if score is None]
    # Decoding costs more than comparing, so the recordings that are in the most pairs are decoded once.
    wanted = [place for place, _ in Counter(place for key in new for place in proposals[key][:2]).most_common()]
    sizes = accumulate(audio.probes[rows[place]].samples for place in wanted)
    wanted = [place for place, size in zip(wanted, sizes, strict=True) if size <= HELD_SAMPLES]
    held = dict(zip(wanted, threaded_map(lambda place: recordings[place].waveform(), wanted), strict=True))

    def compare(key: str) -> float:
        first, second = (held[place] if place in held else recordings[place].waveform() for place in proposals[key][:2])
        return copies.coherence(first, second, *proposals[key][2:])

    found = dict(zip(new, progress(threaded_map(compare, new), "Comparing audio", len(new), "pairs"), strict=True))
    cache.add_coherences(found)
    alike = (proposals[key] for key, score in (scores | found).items() if (score or 0) >= copies.LEAST_COHERENCE)
    return [(rows[each.first], rows[each.second]) for each in alike]


def groups(pairs: Iterable[tuple[int, int]]) -> pd.Series[str]:
    """For each row in a pair, a name that it shares with all the rows that it is linked to."""
    leader: dict[int, int] = {}

    def lead(row: int) -> int:
        while leader.setdefault(row, row) != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    for pair in pairs:
        first, second = sorted(map(lead, pair))
        leader[second] = first
    return pd.Series({row: f"as row {lead(row)}" for row in list(leader)}, dtype=object)
