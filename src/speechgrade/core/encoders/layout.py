"""The frames of many recordings as the rows of one matrix, and the steps that must see them apart."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from speechgrade.core.encoders.crew import Hands
from speechgrade.core.encoders.kernels import Hardware

# Takes (recordings, frames, channels), and which frames are real, or None if all are.
Step = Callable[[Tensor, Tensor | None], Tensor]
ROW_STEP = 6
# Recordings of under twice as many frames share a batch, since their padding costs less than another batch would.
SHORT = 32


class Layout:
    def __init__(self, lengths: Sequence[int], hardware: Hardware, crew: Hands, row_step: int = ROW_STEP) -> None:
        self.lengths, self.hardware, self.crew = list(lengths), hardware, crew
        self.frames = sum(lengths)
        # Few distinct shapes mean few kernels to build. The spare rows belong to no recording.
        self.rows = math.ceil(self.frames / row_step) * row_step

    def fill(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, 0, self.rows - len(x))) if len(x) < self.rows else x

    def split(self, x: Tensor) -> list[Tensor]:
        return list(x[..., : self.frames, :].split(self.lengths, dim=-2))

    def by_row(self, step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Apply a step that treats each frame alone. Idle workers take a share of the rows."""
        share = math.ceil(self.rows / self.crew.hands / ROW_STEP) * ROW_STEP
        if share == self.rows:
            return step(*inputs)
        parts = list(zip(*(each.split(share) for each in inputs), strict=True))
        return torch.cat(self.crew.share(lambda part: step(*part), parts))

    def apart(self, step: Step, x: Tensor) -> Tensor:
        """Apply a step that mixes frames, so that no recording sees another."""
        if self.hardware.padded:
            parts = [step(x[gather], real).flatten(0, 1)[scatter] for gather, real, scatter in self._batches]
        else:
            parts = [step(part[None], None)[0] for part in self.split(x)]
        return torch.cat([*parts, parts[0].new_zeros(self.rows - self.frames, parts[0].shape[1])])

    @cached_property
    def _batches(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Neighbours of like length, or one long recording would have hundreds of words padded to its own."""
        batches, first, device = [], 0, self.hardware.device
        for _, alike in groupby(self.lengths, lambda length: max(length, SHORT).bit_length()):
            lengths = torch.tensor([*alike])[:, None]
            steps = torch.arange(int(lengths.max()))
            real = steps < lengths
            gather = first + lengths.cumsum(0) - lengths + steps * real
            batches.append((gather.to(device), real.to(device), real.flatten().nonzero()[:, 0].to(device)))
            first += int(lengths.sum())
        return batches
