"""The convolutions that turn waveforms into frames.

They have no padding, so a frame depends on its own samples alone. Recordings can therefore lie end to end in one
stream, each starting on a frame boundary, and the stream can be cut into chunks that fit the processor's cache.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from speechgrade.core.audio import Waveform
from speechgrade.core.encoders.crew import Crew
from speechgrade.core.encoders.geometry import Geometry
from speechgrade.core.encoders.kernels import Hardware, Norm, convolution
from speechgrade.core.encoders.layout import ROW_STEP
from speechgrade.core.encoders.weights import Weights


class Frontend:
    def __init__(self, config: dict[str, Any], weights: Weights, hardware: Hardware) -> None:
        kernels, strides = config["conv_kernel"], config["conv_stride"]
        self.hardware = hardware
        self.geometry = Geometry.of_convolutions(kernels, strides)
        self.kernel, self.stride = kernels[0], strides[0]
        self.chunk = 4096 if hardware.padded else 24
        # A slot is one hop of the stream. A recording's last frame reaches this many slots past its own.
        self.overhang = math.ceil(self.geometry.field / self.geometry.hop) - 1
        names = [f"feature_extractor.conv_layers.{index}" for index in range(len(kernels))]
        biases = [weights[f"{name}.conv.bias"] if config["conv_bias"] else None for name in names]
        filters = weights[f"{names[0]}.conv.weight"][:, 0].T
        grouped = config["model_type"] != "data2vec-audio" and config["feat_extract_norm"] == "group"
        self.group_norm = (
            [part.to(hardware.device, torch.float64) for part in weights.pair(f"{names[0]}.layer_norm")]
            if grouped
            else None
        )
        self.norms = [] if grouped else [Norm(*weights.pair(f"{name}.layer_norm"), hardware) for name in names]
        # The first convolution is a product with patches of samples. Its bias is the row for a column of ones.
        offset = torch.zeros_like(filters[0]) if biases[0] is None else biases[0]
        self.filters = torch.cat([filters, offset[None]]).to(hardware.device)
        self.convs = []
        for index in range(1, len(names)):
            # Each convolution adds as much rounding as the one before it, at half the work or less.
            small = math.prod(strides[index + 1 :]) <= 4
            weight, on = weights[f"{names[index]}.conv.weight"], hardware.full if small else hardware
            self.convs.append(convolution(weight, biases[index], on, gelu=grouped, stride=strides[index]))

    def __call__(self, waveforms: Sequence[Waveform], crew: Crew) -> Tensor:
        """The frames of every recording, one after another."""
        hop, device = self.geometry.hop, self.hardware.device
        samples = np.array([len(waveform) for waveform in waveforms])
        frames = np.array([self.geometry.frames(len(waveform)) for waveform in waveforms])
        slots = np.maximum(frames + self.overhang, -(-samples // hop))
        starts = np.cumsum(slots) - slots
        # oneDNN builds a kernel for each new shape, so the last chunk has one of only four lengths.
        total = math.ceil((slots.sum() - self.overhang) / ROW_STEP) * ROW_STEP
        slots[-1] = total + self.overhang - starts[-1]
        owners = np.repeat(np.arange(len(slots)), slots)
        stream = np.zeros(len(owners) * hop + self.kernel, np.float32)
        for waveform, start in zip(waveforms, starts * hop, strict=True):
            stream[start : start + len(waveform)] = waveform
        per_slot = hop // self.stride
        rows = ((samples - self.kernel) // self.stride + 1)[owners] - (
            np.arange(len(owners)) - starts[owners]
        ) * per_slot

        def placed(array: NDArray[Any]) -> Tensor:
            return torch.from_numpy(array).to(device)

        patches = placed(stream).unfold(0, self.kernel, self.stride)[: len(owners) * per_slot]
        patches = F.pad(patches, (0, 1), value=1.0).view(len(owners), per_slot, -1)
        filters, owner = self._filters(patches, placed(rows), placed(slots)), placed(owners)
        spans = [slice(first, first + self.chunk + self.overhang) for first in range(0, total, self.chunk)]
        x = torch.cat(crew.share(lambda span: self._convolve(patches[span], filters[owner[span]]), spans))
        keep = np.concatenate([start + np.arange(length) for start, length in zip(starts, frames, strict=True)])
        return x[placed(keep)]

    def _convolve(self, patches: Tensor, filters: Tensor) -> Tensor:
        frames = len(patches) - self.overhang
        rows = ((frames - 1) * self.geometry.hop + self.geometry.field - self.kernel) // self.stride + 1
        x = torch.bmm(patches, filters).flatten(0, 1)[None, :rows]
        x = F.gelu((self.norms[0](x) if self.norms else x).to(self.hardware.dtype))
        for index, conv in enumerate(self.convs, start=1):
            x = F.gelu(self.norms[index](conv(x))) if self.norms else conv(x)
        return x[0]

    def _filters(self, patches: Tensor, rows: Tensor, slots: Tensor) -> Tensor:
        """Each recording's first convolution, with its group norm folded in. `rows` counts each slot's real patches.

        Group norm averages over time, so it must see one whole recording and no padding. The convolution is linear,
        so the mean and variance of its output follow from those of its input's patches.
        """
        if self.group_norm is None:
            return self.filters.expand(len(slots), -1, -1)
        # A filter that passes little of the signal has a variance that float32 would cancel to noise.
        real = patches.double() * (torch.arange(patches.shape[1], device=rows.device) < rows[:, None])[..., None]
        sums = torch.segment_reduce(real.mT @ real, "sum", lengths=slots, unsafe=True)
        # The column of ones makes the last row the patches' sum, and its last entry their number.
        moments = sums / sums[:, -1:, -1:]
        mean, filters = moments[:, -1, :-1, None], self.filters[:-1].double()
        covariance = moments[:, :-1, :-1] - mean * mean.mT
        variance = ((covariance @ filters) * filters).sum(1, keepdim=True).clamp(min=0)
        gain, shift = self.group_norm
        scaled = filters * (gain / (variance + 1e-5).sqrt())
        return torch.cat([scaled, shift - (mean * scaled).sum(1, keepdim=True)], dim=1).float()
