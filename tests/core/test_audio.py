import gc
import io

import av
import numpy as np
import pytest
import soundfile
from helpers import noise, write_sound

from speechgrade.core import audio
from speechgrade.core.audio import Segment
from speechgrade.core.errors import AudioError


def wav(samples, rate=16000, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, **{"format": "WAV", "subtype": "FLOAT"} | options)
    return file.getvalue()


@pytest.mark.parametrize(
    "options",
    [{"subtype": name} for name in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
    + [{"subtype": name, "endian": "BIG"} for name in ("PCM_16", "PCM_24", "FLOAT")]
    + [{"format": name, "subtype": "PCM_16"} for name in ("FLAC", "AIFF", "RF64", "WAVEX", "NIST")],
)
def test_formats_give_the_same_centred_samples(options):
    samples = noise(70_000) + 0.2
    np.testing.assert_allclose(audio.load(wav(samples, **options)), samples - samples.mean(), atol=4e-5)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_resampling_keeps_pitch_and_length(tmp_path, rate):
    waveform = audio.load(write_sound(tmp_path / "a.wav", pitch=440, seconds=1, rate=rate))
    assert len(waveform) == 16000
    assert np.abs(np.fft.rfft(waveform)).argmax() == 440


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("webm", "libopus"), ("mp3", "libmp3lame")])
def test_what_phones_and_browsers_record(container, codec):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(48000, dtype=np.float32) / 48000)
    frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
    frame.rate = 48000
    with av.open(file := io.BytesIO(), "w", format=container) as output:
        stream = output.add_stream(codec, 48000, layout="mono")
        output.mux([*stream.encode(frame), *stream.encode(None)])
    assert np.abs(np.fft.rfft(audio.load(file.getvalue()), 16000)).argmax() == 440


def test_eight_bit_samples_are_unsigned():
    samples = noise(4000)
    np.testing.assert_allclose(audio.load(wav(samples, subtype="PCM_U8")), samples - samples.mean(), atol=0.01)


def test_a_stream_that_changes_its_rate_is_refused():
    joined = b"".join(wav(noise(20_000), rate, format="MP3", subtype="MPEG_LAYER_III") for rate in (16000, 44100))
    with pytest.raises(AudioError, match=r"changes its sample rate|cannot be decoded"):
        audio.load(joined)


def test_decoding_leaves_nothing_for_the_garbage_collector():
    content = wav(noise(4000), subtype="PCM_16")
    audio.load(content)
    gc.collect()
    gc.disable()
    try:
        audio.load(content)
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_channels_are_averaged_or_picked():
    left, right = noise(4000, 1), noise(4000, 2)
    file = wav(np.stack([left, right], axis=1))
    np.testing.assert_allclose(audio.load(file), (left + right) / 2 - (left + right).mean() / 2, atol=1e-6)
    np.testing.assert_allclose(audio.load(file, Segment(channel=1)), right - right.mean(), atol=1e-6)
    with pytest.raises(AudioError, match="no channel 2"):
        audio.load(file, Segment(channel=2))


@pytest.mark.parametrize(("start", "end"), [(0, 1), (3.5, 9.25), (4.096, 8.192), (9, None)])
def test_a_segment_is_the_same_as_its_own_file(start, end):
    samples = noise(160_000)
    part = samples[round(start * 16000) : end and round(end * 16000)]
    np.testing.assert_array_equal(audio.load(wav(samples), Segment(start, end)), audio.load(wav(part)))


@pytest.mark.parametrize(
    ("content", "segment", "message"),
    [
        (b"", Segment(), "empty file"),
        (b"not audio at all" * 99, Segment(), "cannot be decoded"),
        (b"ffconcat version 1.0\nfile other.wav\n", Segment(), "cannot be decoded"),
        (wav(noise(16000))[:30_001], Segment(), "cut short"),
        (wav(noise(0)), Segment(), "no audio"),
        (wav(noise(719)), Segment(), "719 samples at 16 kHz, and the least is 720"),
        (wav(np.append(noise(900), [np.nan])), Segment(), "not finite"),
        (wav(noise(16000)), Segment(0.5, 1.5), "do not lie within"),
        (wav(noise(16000)), Segment(2), "do not lie within"),
        (wav(noise(1801 * 100), rate=100), Segment(), "limit of 30 minutes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_audio_is_refused_with_its_cause(content, segment, message):
    with pytest.raises(AudioError, match=message):
        audio.load(content, segment)


def test_a_streamed_wav_is_not_taken_for_a_cut_one():
    whole = wav(noise(5000), subtype="PCM_16")
    streamed = whole[:4] + b"\xff" * 4 + whole[8:40] + b"\xff" * 4 + whole[44:]
    np.testing.assert_array_equal(audio.load(streamed), audio.load(whole))


def test_real_encodings_of_one_utterance_agree(real_data):
    first, *others = (audio.load(path) for path in sorted((real_data / "formats").glob("bobby*")))
    assert len(others) == 3
    assert all(np.corrcoef(first, other)[0, 1] > 0.999 for other in others)
    assert len(audio.load(real_data / "formats/12-bit.flac")) == pytest.approx(218666 * 16000 / 44100, abs=1)


def test_every_sample_encoding_is_read_or_is_too_short(real_data):
    files = {path.name: path for path in (real_data / "formats").iterdir() if not path.name.startswith("LICENSE")}
    with pytest.raises(AudioError, match="too short"):
        audio.load(files.pop("test-48000Hz-2ch-64bit-float-le-wavex.wav"))
    sounds = {name: audio.load(path) for name, path in files.items()}
    np.testing.assert_array_equal(
        sounds["test-44100Hz-be-1ch-4bytes.wav"], sounds["test-44100Hz-le-1ch-4bytes-rf64.wav"]
    )
