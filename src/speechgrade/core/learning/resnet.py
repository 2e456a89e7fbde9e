"""The first paper's deep baseline: a ResNet18 on log-mel spectrograms, trained from scratch.

Each recording is an example with its patient's label. A patient's logits are the mean over their recordings.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from speechgrade.core.arithmetic import full_precision
from speechgrade.core.encoders.logmel import BANDS
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.learning.families import SEED
from speechgrade.core.metrics import Codes, Floats

Patient = Sequence[Array]
"""A (frames, bands) spectrogram for each recording."""

# A training example is a random stretch of this many frames. A shorter recording is repeated to fill it.
FRAMES = 96
BATCH = 32


class ResNet(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, labels: int, width: int) -> None:
        from transformers import ResNetConfig, ResNetForImageClassification

        super().__init__()
        shape = {"depths": [2] * 4, "hidden_sizes": [width << stage for stage in range(4)], "layer_type": "basic"}
        self.net = ResNetForImageClassification(
            ResNetConfig(num_channels=1, embedding_size=width, num_labels=labels, **shape)
        )
        self.register_buffer("mean", torch.zeros(BANDS))
        self.register_buffer("scale", torch.ones(BANDS))
        self.to("cuda" if torch.cuda.is_available() else "cpu")

    def forward(self, stretches: Sequence[Array]) -> Tensor:
        images = (torch.from_numpy(np.stack(stretches)).to(self.mean.device) - self.mean) / self.scale
        logits: Tensor = self.net(images[:, None]).logits
        return logits

    def logits(self, patients: Sequence[Patient]) -> Floats:
        """Every frame counts: a recording is covered by as many stretches as it needs."""
        self.eval()
        rows = []
        with _repeatable(), torch.inference_mode():
            for patient in patients:
                counts = [math.ceil(len(each) / FRAMES) for each in patient]
                stretches = [_stretch(a, FRAMES * i) for a, n in zip(patient, counts, strict=True) for i in range(n)]
                parts = [self(stretches[first : first + BATCH]) for first in range(0, len(stretches), BATCH)]
                rows.append(torch.stack([each.mean(0) for each in torch.cat(parts).split(counts)]).mean(0))
        return torch.stack(rows).double().cpu().numpy()

    def save(self, path: Path) -> None:
        save_model(self, str(path))

    @classmethod
    def load(cls, path: Path, labels: int, width: int) -> ResNet:
        load_model(model := cls(labels, width), path)
        return model


def train(patients: Sequence[Patient], y: Codes, settings: dict[str, Any]) -> ResNet:
    """With AdamW, a cosine schedule and balanced class weights."""
    recordings = [each for patient in patients for each in patient]
    labels, rng = np.repeat(y, [len(patient) for patient in patients]), np.random.default_rng(SEED)
    with _repeatable():
        model = ResNet(int(y.max()) + 1, settings["width"]).train()
        device, first = model.mean.device, np.concatenate([_stretch(each, 0) for each in recordings])
        model.mean.copy_(torch.from_numpy(first.mean(0, dtype=np.float64)))
        model.scale.copy_(torch.from_numpy(first.std(0, dtype=np.float64) + 1e-3))
        weights = torch.tensor(len(labels) / np.bincount(labels), dtype=torch.float32, device=device)
        optimiser = torch.optim.AdamW(
            model.parameters(), settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
        )
        batches = math.ceil(len(recordings) / BATCH)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings["epochs"] * batches)
        for _ in range(settings["epochs"]):
            for rows in np.array_split(rng.permutation(len(recordings)), batches):
                logits = model([_stretch(recordings[row], rng.integers(len(recordings[row]))) for row in rows])
                optimiser.zero_grad()
                F.cross_entropy(logits, torch.from_numpy(labels[rows]).to(device), weights).backward()
                optimiser.step()
                schedule.step()
        # Batch norm's running statistics trail the weights, and after few steps are far from the data's.
        order = np.array_split(rng.permutation(len(recordings)), batches)
        examples = ([[_stretch(recordings[row], 0) for row in rows]] for rows in order)
        torch.optim.swa_utils.update_bn(examples, model)
    return model


def _stretch(spectrogram: Array, start: int | np.integer[Any]) -> Array:
    return spectrogram.take(np.arange(start, start + FRAMES), axis=0, mode="wrap")


@contextmanager
def _repeatable() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), full_precision():
        torch.default_generator.manual_seed(SEED)
        yield
