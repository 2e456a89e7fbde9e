"""Runs training jobs in this process, or in one process for each GPU."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from accelerate.state import AcceleratorState
from torch.multiprocessing.spawn import ProcessException, start_processes

from speechgrade.core.contrastive.frames import FrameStore
from speechgrade.core.contrastive.settings import Recipe, Resources
from speechgrade.core.contrastive.training import Job, Trainer
from speechgrade.core.errors import SpeechgradeError
from speechgrade.core.parallel import cores


def train(jobs: Sequence[Job], frames: FrameStore, recipe: Recipe, resources: Resources) -> None:
    """In order, so a job must come after the one that it starts from."""
    processes = resources.processes or max(torch.cuda.device_count(), 1)
    if 0 < torch.cuda.device_count() < processes:
        raise SpeechgradeError(f"`resources.processes` is {processes}, and there are fewer GPUs.")
    if processes == 1:
        return _work(jobs, frames, recipe, resources)
    with TemporaryDirectory() as meeting:
        try:
            start_processes(_join, (processes, meeting, jobs, frames, recipe, resources), processes)
        except ProcessException as error:
            raise SpeechgradeError(f"A training process failed: {str(error).strip().splitlines()[-1]}") from None
    return None


def _join(rank: int, processes: int, meeting: str, *work: object) -> None:
    """The processes meet in a file and talk over loopback, so no port is open to other machines."""
    threads = max(1, cores() // processes)
    values = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes}
    values |= {"OMP_NUM_THREADS": threads}
    os.environ.update({name: str(value) for name, value in values.items()}, MASTER_ADDR="127.0.0.1")
    os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), socket.if_indextoname(1)))
    torch.set_num_threads(threads)
    if gpu := torch.cuda.is_available():
        torch.cuda.set_device(rank)
    place = Path(meeting, "store").as_uri()
    torch.distributed.init_process_group("nccl" if gpu else "gloo", place, rank=rank, world_size=processes)
    _work(*work)  # type: ignore[arg-type]
    torch.distributed.destroy_process_group()


def _work(jobs: Sequence[Job], frames: FrameStore, recipe: Recipe, resources: Resources) -> None:
    assert frames.encoder.checkpoint
    # accelerate would otherwise hold this process to the precision of its first run.
    AcceleratorState._reset_state()
    trainer = Trainer(frames.encoder.checkpoint, recipe, frames.get, resources.checkpoint_seconds)
    frames.encoder.device = trainer.accelerator.device
    for job in jobs:
        trainer.run(job)
