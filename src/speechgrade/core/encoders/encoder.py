"""The public face of a frozen encoder."""

import os
import socket
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike

from speechgrade.core import audio
from speechgrade.core.audio import Seconds, Waveform
from speechgrade.core.encoders import logmel, packed, pooling, projection
from speechgrade.core.encoders.checkpoint import LOG_MEL, Checkpoint, find_checkpoint
from speechgrade.core.encoders.crew import Crew
from speechgrade.core.encoders.geometry import FRAMES, Geometry
from speechgrade.core.encoders.kernels import Hardware
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.encoders.reference import ReferenceNetwork
from speechgrade.core.encoders.runner import Network, Runner
from speechgrade.core.encoders.spec import FeatureSpec, Precision
from speechgrade.core.encoders.weights import Weights
from speechgrade.core.errors import AudioError, EncoderError, IntegrityError, UsageError


class Encoder:
    """A frozen speech encoder. A recording's result never depends on what it is encoded with.

    `name` is a model on the hub, a folder, or "log-mel"; `speechgrade.Encoder` also takes models:/NAME@ALIAS. `layer`
    counts as transformers' `hidden_states` do: 0 is the input of the first layer and -1 the last. Give several layers,
    and each result gains an axis for them.
    An encoder that a contrastive study trained has a head on its last layer, which gives 256 values of unit length.

    >>> Encoder("log-mel").embed([np.sin(np.arange(16000.0)), np.sin(np.arange(8000.0))]).shape
    (2, 160)
    """

    def __init__(
        self,
        name: str | Path | Checkpoint,
        layer: int | Sequence[int] = -1,
        precision: Precision = "exact",
        *,
        revision: str = "main",
        device: str | None = None,
    ) -> None:
        if precision not in get_args(Precision):
            raise UsageError(f"Precision must be 'exact' or 'fast', not {precision!r}.")
        if not isinstance(name, Checkpoint) and name != LOG_MEL:
            name = find_checkpoint(str(name), revision)
        self.checkpoint = name if isinstance(name, Checkpoint) else None
        self.name, self.precision = self.checkpoint.name if self.checkpoint else LOG_MEL, precision
        if self.checkpoint:
            config = self.checkpoint.config
            self.hidden_size, self.depth = int(config["hidden_size"]), int(config["num_hidden_layers"])
            self.geometry = Geometry.of_convolutions(config["conv_kernel"], config["conv_stride"])
            self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        else:
            self.hidden_size, self.depth, self.geometry = logmel.BANDS, 0, logmel.GEOMETRY
            self.device = torch.device("cpu")
        self.normalise = self.checkpoint.normalise if self.checkpoint else True
        self._runners: dict[int, Runner] = {}
        self._single = isinstance(layer, Integral)
        self.layers = [self._resolve(int(number)) for number in np.atleast_1d(layer)]
        if not self.layers:
            raise UsageError("Give at least one layer.")
        self.tuning = self.checkpoint.tuning if self.checkpoint else None
        self.projected = bool(self.tuning) and self.depth in self.layers
        if self.projected and len(self.layers) > 1:
            raise UsageError(
                f"Encoder {self.name} has a head on layer {self.depth}. Use that layer alone, or lower ones."
            )

    @classmethod
    def of(cls, name: str | Path, specs: Sequence[FeatureSpec], revision: str | None) -> Self:
        """The one that gives these features, or else an error."""
        encoder = cls(name, [spec.layer for spec in specs], specs[0].precision, revision=revision or "main")
        if encoder.specs != list(specs):
            raise IntegrityError(
                f"Encoder {name} gives feature version {encoder.specs[0].version} on {socket.gethostname()}, and "
                f"{specs[0].version} is needed. Its weights or settings have changed."
            )
        return encoder

    @property
    def specs(self) -> list[FeatureSpec]:
        """One for each layer."""
        weights = self.checkpoint.fingerprint if self.checkpoint else logmel.FINGERPRINT
        specs = [FeatureSpec(weights, self.normalise, layer, self.precision) for layer in self.layers]
        return [replace(specs[0], pooling=projection.POOLING)] if self.projected else specs

    @property
    def frame_rate(self) -> float:
        return audio.SAMPLE_RATE / self.geometry.hop

    def embed(self, waveforms: Iterable[ArrayLike]) -> Array:
        """16 kHz mono waveforms to (n, 2 x hidden): the mean and the standard deviation of their frames."""
        width = projection.WIDTH if self.projected else 2 * self.hidden_size
        rows = np.array(list(self.stream(waveforms)), np.float32).reshape(-1, len(self.layers), width)
        return rows[:, 0] if self._single else rows

    def stream(self, waveforms: Iterable[ArrayLike]) -> Iterator[Array]:
        """Like `embed`, in bounded memory. Yields (layers, 2 x hidden) for each waveform, even for one layer."""
        return self._run(waveforms, self._pooling)

    def finish(self, first: int, recordings: Iterable[Array]) -> Iterator[Array]:
        """What `stream` gives, from each recording's frames at a lower layer, `first`."""
        checkpoint = self.checkpoint
        assert checkpoint
        weights, hardware = Weights.load(checkpoint), Hardware.choose(self.device, self.precision)
        runner = Runner(
            lambda crew: packed.Stack(checkpoint.config, weights, first, self.layers, hardware, crew),
            FRAMES,
            self.device,
        )
        with runner.crew:
            yield from map(self._finite, runner.run(recordings, self._pooling))

    def frames(self, waveforms: Iterable[ArrayLike]) -> Iterator[Array]:
        """Yields (frames, hidden) for each waveform."""
        return (frames[0] if self._single else frames for frames in self._run(waveforms, pooling.Frames()))

    def interval_means(
        self, waveforms: Iterable[ArrayLike], intervals: Iterable[Sequence[tuple[Seconds, Seconds]]]
    ) -> Iterator[Array]:
        """Yields (intervals, hidden) for each waveform, given its list of (start, end)."""
        for frames, spans in zip(self.frames(waveforms), intervals, strict=True):
            yield pooling.interval_means(frames, spans, self.frame_rate)

    @cached_property
    def _pooling(self) -> pooling.Pooling[Any]:
        return projection.Projected(self.checkpoint) if self.checkpoint and self.projected else pooling.Statistics()

    def _resolve(self, layer: int) -> int:
        if not -self.depth - 1 <= layer <= self.depth:
            raise UsageError(f"Encoder {self.name} has layers 0 to {self.depth}, and no layer {layer}.")
        return layer % (self.depth + 1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runners": {}}

    @property
    def _runner(self) -> Runner:
        """Made on first use, since a caller may find everything in the cache. Its threads do not survive a fork."""
        if (process := os.getpid()) not in self._runners:
            self._runners[process] = Runner(self._network, self.geometry, self.device)
        return self._runners[process]

    def _network(self, crew: Crew) -> Network:
        if not self.checkpoint:
            return logmel.LogMelNetwork()
        if packed.covers(self.checkpoint.config):
            hardware = Hardware.choose(self.device, self.precision)
            return packed.PackedNetwork(self.checkpoint, self.layers, hardware, crew)
        return ReferenceNetwork(self.checkpoint, self.layers, self.device)

    def _run(self, waveforms: Iterable[ArrayLike], pool: pooling.Pooling[Any]) -> Iterator[Array]:
        prepared = (self._prepare(index, waveform) for index, waveform in enumerate(waveforms))
        yield from map(self._finite, self._runner.run(prepared, pool))

    def _finite(self, result: Array) -> Array:
        if not np.isfinite(result).all():
            advice = "Use precision 'exact'." if self.precision == "fast" else "Its weights may be damaged."
            raise EncoderError(f"Encoder {self.name} gave numbers that are not finite. {advice}")
        return result

    def _prepare(self, index: int, samples: ArrayLike) -> Waveform:
        waveform: Waveform = np.asarray(samples)
        try:
            if waveform.ndim == 0:
                raise AudioError("is not an array; give a list of waveforms, even for one")
            if waveform.dtype.kind != "f":
                raise AudioError(f"holds {waveform.dtype} samples; scale them to floating point, from -1 to 1")
            waveform = waveform.astype(np.float32, copy=False)
            audio.check(waveform)
            if self.geometry.frames(len(waveform)) < 2:
                raise AudioError(f"is too short: the least is {self.geometry.field + self.geometry.hop} samples")
        except AudioError as error:
            raise AudioError(f"Waveform {index} {error}.") from None
        if not self.normalise:
            return waveform
        centred = waveform - np.float32(waveform.mean(dtype=np.float64))
        centred /= np.sqrt(centred.var() + np.float32(1e-7))
        return centred
