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
from torch import Tensor

from speechgrade.core.audio import Waveform
from speechgrade.core.encoders.crew import Crew
from speechgrade.core.encoders.geometry import Geometry
from speechgrade.core.encoders.kernels import Conv, Hardware, Norm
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
        self.group_norm = [part.double() for part in weights.pair(f"{names[0]}.layer_norm")] if grouped else None
        self.norms = [] if grouped else [Norm(*weights.pair(f"{name}.layer_norm"), hardware) for name in names]
        # The first convolution is a product with patches of samples. Its bias is the row for a column of ones.
        self.filters = torch.cat([filters, (torch.zeros_like(filters[0]) if biases[0] is None else biases[0])[None]])
        self.convs = [
            Conv(weights[f"{name}.conv.weight"], bias, hardware, gelu=grouped, stride=stride)
            for name, bias, stride in zip(names[1:], biases[1:], strides[1:], strict=True)
        ]

    def __call__(self, waveforms: Sequence[Waveform], crew: Crew) -> Tensor:
        """The frames of every recording, one after another."""
        hop, device = self.geometry.hop, self.hardware.device
        frames = np.array([self.geometry.frames(len(waveform)) for waveform in waveforms])
        slots = frames + self.overhang
        starts = np.cumsum(slots) - slots
        used = int(slots.sum()) - self.overhang
        # oneDNN builds a kernel for each new shape, so every chunk has the same length.
        total = used if self.hardware.padded else math.ceil(used / self.chunk) * self.chunk
        stream = np.zeros((total + self.overhang) * hop + self.kernel, np.float32)
        owners = np.zeros(total + self.overhang, np.int64)
        for index, (waveform, start, length) in enumerate(zip(waveforms, starts, slots, strict=True)):
            samples = waveform[: length * hop]
            stream[start * hop : start * hop + len(samples)] = samples
            owners[start : start + length] = index
        patches = torch.from_numpy(stream).to(device).unfold(0, self.kernel, self.stride)
        patches = F.pad(patches[: len(owners) * hop // self.stride], (0, 1), value=1.0)
        patches = patches.view(len(owners), -1, self.kernel + 1)
        filters, owner = self._filters(waveforms).to(device), torch.from_numpy(owners).to(device)
        spans = [slice(first, first + self.chunk + self.overhang) for first in range(0, total, self.chunk)]
        x = torch.cat(crew.share(lambda span: self._convolve(patches[span], filters[owner[span]]), spans))
        keep = np.concatenate([start + np.arange(length) for start, length in zip(starts, frames, strict=True)])
        return x[torch.from_numpy(keep).to(device)]

    def _convolve(self, patches: Tensor, filters: Tensor) -> Tensor:
        frames = len(patches) - self.overhang
        rows = ((frames - 1) * self.geometry.hop + self.geometry.field - self.kernel) // self.stride + 1
        x = torch.bmm(patches, filters).flatten(0, 1)[None, :rows]
        x = F.gelu((self.norms[0](x) if self.norms else x).to(self.hardware.dtype))
        for index, conv in enumerate(self.convs, start=1):
            x = F.gelu(self.norms[index](conv(x))) if self.norms else conv(x)
        return x[0]

    def _filters(self, waveforms: Sequence[Waveform]) -> Tensor:
        """Each recording's first convolution, with its group norm folded in.

        Group norm averages over time, so it must see one whole recording and no padding. The convolution is linear,
        so the mean and variance of its output follow from those of its input's patches.
        """
        if self.group_norm is None:
            return self.filters.expand(len(waveforms), -1, -1)
        gain, shift = self.group_norm
        # A filter that passes little of the signal has a variance that float32 would cancel to noise.
        filters = self.filters[:-1].double()
        folded = []
        for waveform in waveforms:
            patches = torch.tensor(waveform, dtype=torch.float64).unfold(0, self.kernel, self.stride)
            mean = patches.mean(0)
            centred = patches - mean
            variance = ((centred.T @ centred @ filters) * filters).sum(0) / len(patches)
            scaled = filters * (gain / (variance + 1e-5).sqrt())
            folded.append(torch.cat([scaled, (shift - mean @ scaled)[None]]))
        return torch.stack(folded).float()
