"""Recordings that decode, but may not show the patient's speech. These are warnings until a study excludes them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from speechgrade.core.audio import SAMPLE_RATE
from speechgrade.core.cache import Probe
from speechgrade.core.errors import Fault, Flaw

QUIETEST_DB = -55
LEAST_ACTIVE = 0.05
MOST_CLIPPED = 0.001
LEAST_SNR_DB = 12
# A length is odd if it is this many times the task's median, or that much less, and also this many robust deviations.
LENGTH_RATIO, LENGTH_DEVIATIONS, LENGTH_PEERS = 3, 4, 8


def flaws(probe: Probe) -> dict[Flaw, str]:
    """Those that show in one recording alone. Each message reads on from the recording's name."""
    found: dict[Flaw, str] = {}
    if probe.level < QUIETEST_DB:
        found["silence"] = f"is nearly silent: its loudest part is at {probe.level:.0f} dB"
    elif probe.active < LEAST_ACTIVE:
        found["silence"] = f"is {1 - probe.active:.0%} silence"
    elif probe.snr < LEAST_SNR_DB:
        found["noise"] = f"is noisy: its signal-to-noise ratio is about {probe.snr:.0f} dB"
    if probe.clipped > MOST_CLIPPED:
        found["clipping"] = f"is clipped in {probe.clipped:.1%} of its samples"
    return found


def quality_warnings(table: pd.DataFrame, probes: Mapping[int, Probe]) -> list[Fault]:
    """`table` has each row's `path`, `task` and `corpus`."""
    found = [(row, flaw, text) for row, probe in probes.items() for flaw, text in flaws(probe).items()]
    seconds = pd.Series({row: probe.samples / SAMPLE_RATE for row, probe in probes.items()}, dtype=float)
    groups = [table.loc[seconds.index, name] for name in ("corpus", "task")]
    usual = seconds.groupby(groups).transform("median")
    distance = pd.Series(np.abs(np.log(seconds / usual)))
    limit = (LENGTH_DEVIATIONS * 1.4826 * distance.groupby(groups).transform("median")).clip(np.log(LENGTH_RATIO))
    for row in seconds.index[(distance > limit) & (seconds.groupby(groups).transform("size") >= LENGTH_PEERS)]:
        found.append((row, "length", f"lasts {seconds[row]:.2f} s, where {usual[row]:.2f} s is usual"))
    return sorted(Fault((row,), flaw, f"{table.at[row, 'path']!s} {text}.") for row, flaw, text in found)
