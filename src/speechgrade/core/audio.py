"""Recordings as the encoders take them: mono, centred, at 16 kHz."""

import io
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from speechgrade.core.errors import AudioError

Seconds = float
Waveform = NDArray[np.float32]

SAMPLE_RATE = 16_000
# Two frames of an encoder. One frame has no standard deviation.
MIN_SAMPLES = 720
MAX_SECONDS: Seconds = 30 * 60
MAX_BYTES = 4 << 30
TOO_LARGE = f"is larger than the limit of {MAX_BYTES >> 30} GiB; cut it into shorter files"
# FFmpeg also reads playlists, which could make a "recording" open other files or URLs.
CONTAINERS = "wav,w64,aiff,flac,ogg,mp3,aac,mov,matroska,caf,nistsphere"
BLOCK_SAMPLES = 1 << 16


@dataclass(frozen=True)
class Segment:
    """The part of a file that is one recording. By default all of it, with its channels averaged."""

    start: Seconds = 0.0
    end: Seconds | None = None
    channel: int | None = None


WHOLE = Segment()


class Sound(NamedTuple):
    waveform: Waveform
    rate: int
    """The file's own, in Hz."""
    clipped: float
    """The share of samples at full scale, or on a flat top."""


def load(source: Path | bytes, segment: Segment = WHOLE) -> Waveform:
    return decode(source, segment).waveform


def decode(source: Path | bytes, segment: Segment = WHOLE, longest: Seconds = MAX_SECONDS) -> Sound:
    """Decode a file, or a file's bytes. An error's message reads on from the recording's name."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            header = file.read(8)
            if not header:
                raise AudioError("is an empty file")
            if file.seek(0, io.SEEK_END) > MAX_BYTES:
                raise AudioError(TOO_LARGE)
            file.seek(0)
            with av.open(
                _little_endian(file) if header.startswith(b"RIFX") else file,
                mode="r",
                # FFmpeg would search all of a WAV's samples for another format, at four times the cost of decoding.
                options={"format_whitelist": CONTAINERS, "max_probe_packets": "1"},
            ) as container:
                sound = _decode(container, segment, _declares_length(header), longest)
    except av.FFmpegError as error:
        raise AudioError(f"cannot be decoded as audio ({error.strerror})") from None
    except OSError as error:
        raise AudioError(f"cannot be read ({error.strerror})") from None
    check(sound.waveform)
    return sound


def check(waveform: Waveform) -> None:
    """Refuse a 16 kHz waveform that cannot give a meaningful embedding."""
    if waveform.ndim != 1:
        raise AudioError(f"has shape {waveform.shape}, and must be mono, with one dimension")
    if len(waveform) < MIN_SAMPLES:
        raise AudioError(
            f"is too short: {len(waveform)} samples at 16 kHz, and the least is {MIN_SAMPLES} "
            f"({1000 * MIN_SAMPLES // SAMPLE_RATE} ms)"
        )
    _check_duration(len(waveform) / SAMPLE_RATE, MAX_SECONDS)
    if not np.isfinite(waveform).all():
        raise AudioError("holds samples that are not finite numbers")


def is_silent(waveform: Waveform) -> bool:
    """Digital silence: nothing reaches half a step of 16-bit audio."""
    return bool(np.abs(waveform).max() < 2**-16)


def _clipped_share(samples: Waveform) -> float:
    sizes = np.abs(samples)
    # Floating-point files have no full scale, and a clipped recording may have been turned down since.
    at_limit = np.count_nonzero(sizes >= 0.999) if (peak := sizes.max()) < 1.5 else 0
    top = np.flatnonzero(sizes == peak)
    return float(max(at_limit, np.count_nonzero(np.diff(top) == 1)) / len(samples))


def _little_endian(file: BinaryIO) -> BinaryIO:
    """FFmpeg cannot read a big-endian WAV with more than 16 bits."""
    from scipy.io import wavfile

    try:
        # Its other warnings say that the file is cut short.
        with warnings.catch_warnings(action="error", category=wavfile.WavFileWarning):
            warnings.filterwarnings("ignore", "Chunk .non-data. not understood")
            rate, samples = wavfile.read(file)
    except (ValueError, struct.error, wavfile.WavFileWarning) as error:
        raise AudioError(f"cannot be decoded as audio ({error})") from None
    wavfile.write(turned := io.BytesIO(), rate, samples.astype(samples.dtype.newbyteorder("<")))
    return turned


def _check_duration(duration: Seconds, longest: Seconds) -> None:
    if duration > longest:
        advice = "; select a part of it with `start` and `end`" * (longest == MAX_SECONDS)
        raise AudioError(f"is longer than the limit of {longest / 60:g} minutes{advice}")


def _declares_length(header: bytes) -> bool:
    """A recorder that streams a WAV cannot know its length, and writes zero or the largest number instead."""
    return header[:4] != b"RIFF" or 36 < int.from_bytes(header[4:], "little") < 0x7FFF0000


def _decode(container: av.container.InputContainer, segment: Segment, declares_length: bool, longest: Seconds) -> Sound:
    if not container.streams.audio or not container.streams.audio[0].codec_context:
        raise AudioError("holds no audio")
    stream = container.streams.audio[0]
    _check_duration((segment.end or (container.duration or 0) / av.time_base) - segment.start, longest)
    blocks: list[Waveform] = []
    position = rate = 0
    for frame in _frames(container, stream, declares_length):
        rate, samples = frame.sample_rate, _samples(frame)
        if segment.channel is not None:
            if segment.channel >= len(samples):
                raise AudioError(f"has no channel {segment.channel}: it has {len(samples)}, counted from 0")
            samples = samples[[segment.channel]]
        stop = None if segment.end is None else round(segment.end * rate) - position
        if (kept := samples[:, max(round(segment.start * rate) - position, 0) : stop]).size:
            blocks.append(kept.mean(axis=0, dtype=np.float32))
        position += frame.samples
        if stop is not None and stop <= frame.samples:
            break
        _check_duration(position / rate - segment.start, longest)
    if not position:
        raise AudioError("holds no audio")
    # Times in a spreadsheet are rounded, so an end may lie a little past the file's.
    if not blocks or (segment.end or 0) > position / rate + 0.05:
        raise AudioError(f"lasts {position / rate:.2f} s, so `start` and `end` (in seconds) do not lie within it")
    waveform = np.concatenate(blocks)
    blocks.clear()
    clipped = _clipped_share(waveform)
    with np.errstate(invalid="ignore"):
        waveform -= np.float32(waveform.mean(dtype=np.float64))
    return Sound(waveform if rate == SAMPLE_RATE else soxr.resample(waveform, rate, SAMPLE_RATE), rate, clipped)


def _frames(
    container: av.container.InputContainer, stream: av.AudioStream, declares_length: bool
) -> Iterator[av.AudioFrame]:
    """The stream in blocks, at its own rate.

    PyAV's resampler could convert the samples too, but it keeps its threads and buffers until garbage is collected.
    """
    queue = av.AudioFifo()
    for packet in container.demux(stream):
        if packet.is_corrupt and declares_length:
            raise AudioError("is cut short: it ends before the length that its header gives")
        for frame in packet.decode():
            frame.pts = None
            try:
                queue.write(frame)
            except ValueError:
                raise AudioError("changes its sample rate or channels part of the way through") from None
            if queue.samples >= BLOCK_SAMPLES and (block := queue.read()):
                yield block
    if block := queue.read():
        yield block


def _samples(frame: av.AudioFrame) -> Waveform:
    """(channels, samples), from -1 to 1."""
    if frame.format.name.startswith("s64"):
        raise AudioError("holds 64-bit integer samples; save it with 16, 24 or 32 bits")
    raw = frame.to_ndarray()
    samples = (raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T).astype(np.float32)
    if raw.dtype.kind != "f":
        samples = samples * np.float32(2.0 ** (1 - frame.format.bits)) - (raw.dtype.kind == "u")
    return samples
