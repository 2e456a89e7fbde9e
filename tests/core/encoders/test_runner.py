import numpy as np
import pytest
import torch

from speechgrade.core.encoders.geometry import Geometry
from speechgrade.core.encoders.pooling import Frames
from speechgrade.core.encoders.runner import Runner
from speechgrade.core.errors import EncoderError


def runner(room):
    """Around a network that copies its input, on a device with room for so many samples."""

    def network(waveforms):
        if sum(map(len, waveforms)) > room:
            raise torch.OutOfMemoryError
        return [torch.tensor(waveform)[None, :, None] for waveform in waveforms]

    return Runner(lambda _: network, Geometry(1, 1), torch.device("cpu"))


def test_running_out_of_memory_shrinks_the_packs_and_loses_nothing():
    small, waveforms = runner(25), [np.full(10, index, np.float32) for index in range(200)]
    assert [result.ravel().tolist() for result in small.run(waveforms, Frames())] == [w.tolist() for w in waveforms]
    assert small.pack_frames <= 25


def test_one_recording_that_cannot_fit_is_an_error():
    with pytest.raises(EncoderError, match="too little free memory"):
        list(runner(5).run([np.zeros(10, np.float32)], Frames()))


def test_a_stream_is_read_only_a_little_ahead():
    source = iter([np.zeros(100, np.float32)] * 10_000)
    next(runner(np.inf).run(source, Frames()))
    assert len(list(source)) > 5000
