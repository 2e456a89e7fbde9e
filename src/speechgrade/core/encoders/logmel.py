"""The baseline encoder, which needs no download: 80 log-mel energies, over 25 ms, every 10 ms."""

from collections.abc import Sequence

import torch
from torch import Tensor

from speechgrade.core.audio import SAMPLE_RATE, Waveform
from speechgrade.core.encoders.geometry import Geometry

BANDS = 80
FFT_SIZE = 512
GEOMETRY = Geometry(hop=160, field=400)
FINGERPRINT = "log-mel: 80 HTK bands to 8 kHz, Hann 400, hop 160, FFT 512, floor 1e-6"


class LogMelNetwork:
    def __init__(self) -> None:
        top = torch.tensor(1 + SAMPLE_RATE / 2 / 700, dtype=torch.float64).log()
        edges = 700 * (torch.linspace(0, top, BANDS + 2, dtype=torch.float64).exp() - 1)
        hertz = torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE, dtype=torch.float64)[:, None]
        low, centre, high = edges[:-2], edges[1:-1], edges[2:]
        self.filters = torch.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clamp(min=0)
        self.window = torch.hann_window(GEOMETRY.field, dtype=torch.float64)

    def __call__(self, waveforms: Sequence[Waveform]) -> list[Tensor]:
        return [self._bands(waveform) for waveform in waveforms]

    def _bands(self, waveform: Waveform) -> Tensor:
        frames = torch.tensor(waveform).unfold(0, GEOMETRY.field, GEOMETRY.hop) * self.window
        power: Tensor = torch.view_as_real(torch.fft.rfft(frames, FFT_SIZE)).square().sum(-1)
        return (power @ self.filters + 1e-6).log().float()[None]
