"""What is trained: an encoder's top layers, mean pooling and the projection head. Its input is the layer below's."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from speechgrade.core.contrastive.settings import Recipe
from speechgrade.core.encoders import packed, projection
from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.encoders.crew import Hands
from speechgrade.core.encoders.geometry import FRAMES
from speechgrade.core.encoders.kernels import Hardware
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.encoders.transformer import Dropout
from speechgrade.core.encoders.weights import Weights
from speechgrade.core.errors import EncoderError

HEAD_DROPOUT = 0.1
# Frames that go through the layers as one matrix, and frames whose activations are kept for the backward pass.
# Other packs are computed a second time, so a batch of any length fits in memory.
CPU_FRAMES, GPU_FRAMES = (1_500, 6_000), (16_000, 128_000)
# oneDNN keeps megabytes of kernels for each number of rows that it meets.
ROW_STEP = 96


def frozen_layers(base: Checkpoint | None, recipe: Recipe) -> int:
    if not base or base.tuning or not packed.covers(base.config):
        raise EncoderError(
            "Contrastive training starts from a HuBERT, WavLM, data2vec-audio or wav2vec 2.0 model with its usual "
            "settings, which speechgrade has not trained already."
        )
    if (depth := int(base.config["num_hidden_layers"])) <= recipe.layers:
        raise EncoderError(f"Encoder {base.name} has {depth} layers, so `training.layers` must be less than that.")
    return depth - recipe.layers


class Network(nn.Module):
    """It runs the forward pass that serving runs, on weights that take gradients."""

    def __init__(self, base: Checkpoint, recipe: Recipe) -> None:
        super().__init__()
        self.base, self.frozen, self.fixed = base, frozen_layers(base, recipe), Weights.load(base)
        config = base.config
        self.depth = int(config["num_hidden_layers"])
        top = tuple(f"encoder.layers.{index}." for index in range(self.frozen, self.depth))
        tensors = {name: self.fixed[name] for name in self.fixed.tensors if name.startswith(top)}
        tensors |= projection.initial(config["hidden_size"], 0)
        self.names, self.values = list(tensors), nn.ParameterList(tensors.values())
        self.drops, self.rates = recipe.dropout, Dropout(*(config.get(f"{x}_dropout", 0.1) for x in Dropout._fields))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return dict(zip(self.names, self.values, strict=True))

    def snapshot(self) -> dict[str, Tensor]:
        return {name: value.detach().to("cpu", copy=True) for name, value in self.tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        with torch.no_grad():
            for name, value in self.tensors.items():
                value.copy_(tensors[name])

    def restart(self, seed: int) -> None:
        """The base encoder's layers, and a new head."""
        self.restore(self.fixed.tensors | projection.initial(self.base.config["hidden_size"], seed))

    def forward(self, recordings: Sequence[Array]) -> Tensor:
        """Unit vectors, from each recording's (frames, hidden)."""
        means, dropout = self._means(recordings), HEAD_DROPOUT * (self.training and self.drops)
        # The head is small, and its output is compared at a low temperature.
        with torch.autocast(means.device.type, enabled=False):
            return projection.project(means, Weights(self.base.name, self.tensors), dropout)

    def _means(self, recordings: Sequence[Array]) -> Tensor:
        device = self.values[0].device
        inner = self.rates if self.training and self.drops else Dropout()
        hardware = Hardware(device, torch.float32, onednn=False, padded=device.type != "cpu")
        weights = Weights(self.base.name, self.fixed.tensors | self.tensors)
        stack = packed.Stack(self.base.config, weights, self.frozen, [self.depth], hardware, Hands(), inner)

        windows = [(index, part) for index, frames in enumerate(recordings) for part in FRAMES.windows(frames)]
        # Longest first, so that a GPU pads little.
        windows.sort(key=lambda window: -len(window[1]))
        size, kept = CPU_FRAMES if device.type == "cpu" else GPU_FRAMES
        starts, sums = np.cumsum([0] + [len(part) for _, part in windows]), []
        for number, places in groupby(range(len(windows)), lambda place: starts[place] // size):
            step = partial(_sums, stack, [windows[place][1] for place in places])
            # The last packs are the ones to keep. Their attention is the smallest, and is freed before any is redone.
            if self.training and starts[-1] - number * size > kept:
                # The empty tensor tells it which device's random state to replay.
                step = partial(recomputed, step, torch.empty(0, device=device), use_reentrant=False)
            sums.append(step())
        owners = torch.tensor([index for index, _ in windows], device=device)
        totals = sums[0].new_zeros(len(recordings), sums[0].shape[1]).index_add(0, owners, torch.cat(sums))
        return totals / torch.tensor([len(frames) for frames in recordings], device=device)[:, None]


def _sums(stack: packed.Stack, windows: list[Array], *_: Tensor) -> Tensor:
    return torch.cat([state.sum(1) for state in stack(windows, ROW_STEP)])
