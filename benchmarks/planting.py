"""Copies of a recording, altered as files are on their way from one folder to another."""

import io
from pathlib import Path

import av
import numpy as np
import pandas as pd
import soundfile
import soxr

from speechgrade.core import audio

CODECS = {
    "mp3": ("mp3", "libmp3lame", 22_050, 32_000),
    "opus": ("ogg", "libopus", 48_000, 24_000),
    "m4a": ("mp4", "aac", 44_100, 48_000),
}
KINDS = ("gain", "trimmed", "8 kHz", "44.1 kHz", *CODECS, "all")


def altered(waveform: np.ndarray, kind: str, rng: np.random.Generator) -> bytes:
    """A file's bytes. `all` is a trim, a change of gain and a codec."""
    waveform = waveform / max(1, np.abs(waveform).max())
    if kind in ("trimmed", "all"):
        first, last = (rng.uniform(0.02, 0.25, 2) * len(waveform)).astype(int)
        waveform = waveform[first:-last]
    if kind in ("gain", "all"):
        waveform = waveform * rng.uniform(0.2, 0.9)
    kind, file = str(rng.choice(list(CODECS))) if kind == "all" else kind, io.BytesIO()
    rate = CODECS[kind][2] if kind in CODECS else {"8 kHz": 8000, "44.1 kHz": 44_100}.get(kind, 16_000)
    samples = soxr.resample(waveform, 16_000, rate).astype(np.float32)
    if kind not in CODECS:
        soundfile.write(file, samples.clip(-1, 1), rate, "PCM_16", format="WAV")
        return file.getvalue()
    container, codec, _, bits = CODECS[kind]
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.rate = rate
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        stream.cctx.bit_rate = bits
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def plant(source: Path, folder: Path, copies: int, seed: int) -> tuple[Path, list[tuple[int, int]]]:
    """A manifest with all of a set's rows and some altered copies, each under another of its speakers.

    Also returns the rows of each original and its copy.
    """
    table, rng, added = pd.read_csv(source / "manifest.csv", dtype=str), np.random.default_rng(seed), []
    table["path"] = [str(source / path) for path in table["path"]]
    originals = rng.permutation(len(table))[:copies].tolist()
    for number, original in enumerate(originals):
        content = altered(audio.load(Path(table["path"][original])), KINDS[number % len(KINDS)], rng)
        (path := folder / f"copy_{number}").write_bytes(content)
        others = table[table["speaker"] != table["speaker"][original]]
        added.append({**others.iloc[rng.integers(len(others))], "path": str(path)})
    pd.concat([table, pd.DataFrame(added)]).to_csv(folder / "planted.csv", index=False)
    return folder / "planted.csv", [
        (original + 2, len(table) + number + 2) for number, original in enumerate(originals)
    ]
