"""The training loop: stages of epochs, early stopping, and checkpoints to resume from."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from speechgrade.core import metrics
from speechgrade.core.arithmetic import full_precision
from speechgrade.core.contrastive import sampling
from speechgrade.core.contrastive.losses import LOSSES, Batch
from speechgrade.core.contrastive.network import Network
from speechgrade.core.contrastive.probes import Linear
from speechgrade.core.contrastive.settings import STAGES, Recipe
from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.encoders.pooling import Array
from speechgrade.core.encoders.tuning import FILE, Tuning
from speechgrade.core.errors import EncoderError
from speechgrade.core.files import Record, atomic, file_digest, read_record, write_record
from speechgrade.core.metrics import Codes
from speechgrade.core.progress import progress, say
from speechgrade.core.report.wording import listed

RESULT, STATE = "result.json", "state.safetensors"
# The probe that judges an epoch is fitted on at most this many utterances.
PROBE_ROWS = 4096

Tensors = dict[str, Tensor]
Frames = Callable[[Sequence[str]], list[Array]]


@dataclass(frozen=True)
class Job:
    """Rows have `audio`, `patient`, `language` and `grade`. `start` is the folder of the job to go on from."""

    name: str
    folder: Path
    start: Path | None
    stages: tuple[str, ...]
    seed: int
    train: pd.DataFrame
    validation: pd.DataFrame
    tuning: Tuning

    @property
    def done(self) -> bool:
        weights, result = self.folder / FILE, self.folder / RESULT
        return result.exists() and weights.exists() and read_record(result)["weights"] == file_digest(weights)


@dataclass
class Position:
    """How far a job has come. Batches and dropout follow from it, so no random state needs keeping."""

    stage: int = 0
    epoch: int = 0
    losses: list[float] = field(default_factory=list)
    """Of this epoch's steps so far."""
    curve: list[Record] = field(default_factory=list)


class Trainer:
    def __init__(self, base: Checkpoint, recipe: Recipe, frames: Frames, checkpoint_seconds: float = 120) -> None:
        self.recipe, self.frames, self.checkpoint_seconds = recipe, frames, checkpoint_seconds
        gpu = torch.cuda.is_available()
        # Without the instructions, bfloat16 is emulated and slower than float32.
        native = torch.cuda.is_bf16_supported(False) if gpu else torch.cpu._is_avx512_bf16_supported()
        mixed = "bf16" if recipe.precision == "mixed" and native else "no"
        self.accelerator = Accelerator(cpu=not gpu, mixed_precision=mixed)
        self.network = Network(base, recipe)
        self.model = self.accelerator.prepare(self.network)

    @full_precision()
    def run(self, job: Job) -> None:
        """Leaves the best weights of the last stage, and every stage's curve, in the job's folder."""
        position, best, moments = self._resume(job)
        self.saved = time.monotonic()
        if job.start and not position.curve and not position.losses:
            position.curve.append({"stage": STAGES[0], "epoch": 0, "loss": None, "macro_f1": self._validate(job)})
        for stage in job.stages[position.stage :]:
            best = self._stage(job, stage, position, best, moments)
            self.network.restore(best)
            position.stage, position.epoch, moments = position.stage + 1, 0, {}
        if self.accelerator.is_main_process:
            with atomic(job.folder / FILE) as draft:
                save_file(self.network.snapshot(), draft, job.tuning.metadata)
            write_record(job.folder / RESULT, {"weights": file_digest(job.folder / FILE), "curve": position.curve})
            (job.folder / STATE).unlink(missing_ok=True)
            scores = {stage: max(_scores(position, stage)) for stage in job.stages}
            say(f"{job.name}: validation macro-F1 {listed(f'{x:.2f} after {stage}' for stage, x in scores.items())}.")
        self.accelerator.wait_for_everyone()

    def backward(self, stage: str, audio: Sequence[str], batch: Batch) -> float:
        """One batch's gradients. Each process encodes its share, and all of them see the whole batch's loss."""
        own = self._share(len(audio))
        mine = self.model(self.frames([audio[place] for place in own]))
        z = self._joined(mine.detach(), own, len(audio)).index_copy(0, own.to(mine.device), mine)
        loss = LOSSES[stage](z, Batch(*(codes.to(z.device) for codes in batch)), self.recipe)
        if not loss.isfinite():
            raise EncoderError("Training diverged: its loss is not a finite number. Lower `training.learning_rate`.")
        # The processes' gradients are averaged, and each holds its own part of the sum.
        self.accelerator.backward(loss * self.accelerator.num_processes)
        return loss.item()

    def _stage(self, job: Job, stage: str, position: Position, best: Tensors, moments: Tensors) -> Tensors:
        optimiser = torch.optim.AdamW(self.network.parameters(), self.recipe.learning_rate, fused=True)
        for key, value in moments.items():
            kind, _, name = key.partition("/")
            optimiser.state[self.network.tensors[name]][kind] = value.to(self.accelerator.device)
        audio, grade = job.train["audio"].to_numpy(), job.train["grade"].to_numpy(np.intp)
        codes = np.stack([grade, *(pd.factorize(job.train[name])[0] for name in ("patient", "language"))])
        while position.epoch < self.recipe.epochs and _stale(_scores(position, stage)) < self.recipe.patience:
            seed = [job.seed, STAGES.index(stage), position.epoch]
            batches = sampling.epoch(stage, job.train, self.recipe.batch_size, np.random.default_rng(seed))
            self.model.train()
            for places in self._shown(batches[len(position.losses) :], f"{job.name}, {stage}"):
                step = [*seed, len(position.losses), self.accelerator.process_index]
                torch.manual_seed(np.random.SeedSequence(step).generate_state(1).item())
                position.losses.append(
                    self.backward(stage, audio[places].tolist(), Batch(*torch.from_numpy(codes[:, places])))
                )
                optimiser.step()
                optimiser.zero_grad()
                self._checkpoint(job, position, best, optimiser)
            point = {"loss": float(np.mean(position.losses)), "macro_f1": self._validate(job)}
            position.epoch, position.losses = position.epoch + 1, []
            position.curve.append({"stage": stage, "epoch": position.epoch, **point})
            if not _stale(_scores(position, stage)):
                best = self.network.snapshot()
        return best

    def _validate(self, job: Job) -> float:
        """A linear probe's macro-F1 over the validation utterances."""
        train = job.train.sample(min(PROBE_ROWS, len(job.train)), random_state=0)
        y, truth = (rows["grade"].to_numpy(np.intp) for rows in (train, job.validation))
        grades = int(max(y.max(), truth.max())) + 1
        predicted = Linear.fit(self._embed(train), y, grades)(self._embed(job.validation)).argmax(1)
        return float(metrics.scores(metrics.confusion(truth, predicted, grades))["macro_f1"])

    def _embed(self, rows: pd.DataFrame) -> Array:
        self.model.eval()
        audio, own = rows["audio"].to_numpy(), self._share(len(rows))
        with torch.no_grad():
            # The bare network, since the processes may differ in how many batches they have.
            parts = [self.network(self.frames(audio[part.numpy()].tolist())) for part in own.split(256) if len(part)]
            mine = torch.cat(parts) if parts else self.network(self.frames(audio[:1].tolist()))[:0]
        return self._joined(mine, own, len(rows)).cpu().numpy()

    def _share(self, rows: int) -> Tensor:
        return torch.arange(rows)[self.accelerator.process_index :: self.accelerator.num_processes]

    def _joined(self, mine: Tensor, own: Tensor, rows: int) -> Tensor:
        whole: Tensor = self.accelerator.reduce(
            mine.new_zeros(rows, mine.shape[1]).index_copy(0, own.to(mine.device), mine), "sum"
        )
        return whole

    def _shown(self, batches: Codes, title: str) -> Sequence[Codes]:
        shown = progress(batches, title, len(batches), "batches", keep=False)
        return shown if self.accelerator.is_main_process else batches  # type: ignore[return-value]

    def _checkpoint(self, job: Job, position: Position, best: Tensors, optimiser: torch.optim.Optimizer) -> None:
        if not self.accelerator.is_main_process or time.monotonic() - self.saved < self.checkpoint_seconds:
            return
        tensors = {f"best/{name}": value for name, value in best.items()}
        for name, value in self.network.tensors.items():
            tensors |= {f"{kind}/{name}": each for kind, each in (optimiser.state[value] | {"now": value}).items()}
        with atomic(job.folder / STATE) as draft:
            save_file(tensors, draft, {"position": json.dumps(asdict(position))})
        self.saved = time.monotonic()

    def _resume(self, job: Job) -> tuple[Position, Tensors, Tensors]:
        """Sets the network's weights. Returns where to go on, the best weights so far, and the optimiser's state."""
        try:
            with safe_open(job.folder / STATE, "pt") as file:
                position = Position(**json.loads(file.metadata()["position"]))
            tensors = {key: value.clone() for key, value in load_file(job.folder / STATE).items()}
        except FileNotFoundError, SafetensorError:
            if job.start:
                self.network.restore(load_file(job.start / FILE))
            else:
                self.network.restart(job.seed)
            return Position(), {}, {}
        now, best = (
            {name: tensors.pop(key) for name in self.network.names if (key := f"{kind}/{name}") in tensors}
            for kind in ("now", "best")
        )
        self.network.restore(now)
        if self.accelerator.is_main_process:
            say(f"{job.name}: resuming {job.stages[position.stage]}, in epoch {position.epoch + 1}.")
        return position, best, tensors


def _scores(position: Position, stage: str) -> list[float]:
    return [point["macro_f1"] for point in position.curve if point["stage"] == stage]


def _stale(scores: list[float]) -> int:
    """Epochs since the best. Of equal ones, the later counts: a small validation set ties often.

    >>> _stale([]), _stale([0.5, 0.7, 0.6]), _stale([0.7, 0.7])
    (0, 1, 0)
    """
    return int(np.argmax(scores[::-1])) if scores else 0
