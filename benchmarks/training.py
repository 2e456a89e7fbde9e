"""The whole contrastive recipe beside a plain padded transformers loop, on the same batches of real sentences."""

import argparse
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from common import ENCODER, data, header, row
from transformers import AutoConfig, AutoModel, Wav2Vec2FeatureExtractor, logging

from speechgrade import Encoder
from speechgrade.core import audio
from speechgrade.core.contrastive import launch, sampling
from speechgrade.core.contrastive.frames import FrameStore
from speechgrade.core.contrastive.losses import LOSSES, Batch
from speechgrade.core.contrastive.probes import Linear
from speechgrade.core.contrastive.settings import STAGES, Recipe, Resources
from speechgrade.core.contrastive.training import Job
from speechgrade.core.encoders.tuning import Tuning
from speechgrade.core.files import file_digest
from speechgrade.core.recordings import Recording

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def sentences(count: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """To train and to validate. Half are called another language, so that every stage runs."""
    rows = pd.read_csv(data("learner-sentences") / "manifest.csv").sample(count * 5 // 4, random_state=seed)
    rows["path"] = [data("learner-sentences") / path for path in rows["path"]]
    rows = rows.assign(audio=rows["path"].map(file_digest), patient=rows["speaker"], language=np.arange(len(rows)) % 2)
    rows["grade"] = rows["label"].map(["high", "middle", "low"].index)
    return rows[:count], rows[count:]


def ours(encoder: str, train: pd.DataFrame, validation: pd.DataFrame, recipe: Recipe) -> None:
    """From the files, with an empty cache."""
    rows = pd.concat([train, validation])
    recordings = {key: Recording(path, key) for key, path in zip(rows["audio"], rows["path"], strict=True)}
    with TemporaryDirectory() as scratch, redirect_stderr(StringIO()):
        frames = FrameStore(Encoder(encoder, 8), recordings, Path(scratch, "frames"))
        frames.fill({key: len(each.waveform()) for key, each in recordings.items()}, 1e10)
        tuning = Tuning.of(encoder, None, frames.encoder.checkpoint.fingerprint, {})
        first = Job("1", Path(scratch, "1"), None, STAGES[:1], 0, _binary(train), _binary(validation), tuning)
        second = Job("2", Path(scratch, "2"), first.folder, STAGES[1:], 0, train, validation, tuning)
        launch.train([first, second], frames, recipe, Resources())


def plain(encoder: str, train: pd.DataFrame, validation: pd.DataFrame, recipe: Recipe) -> None:
    """It too decodes each file once, takes no gradients in the frozen layers, and stops on the same probe."""
    model = AutoModel.from_pretrained(encoder, layerdrop=0, mask_time_prob=0).to(DEVICE).requires_grad_(False)
    model.feature_extractor._freeze_parameters()
    prepare, linear = Wav2Vec2FeatureExtractor(), torch.nn.Linear
    head = torch.nn.Sequential(linear(768, 512), torch.nn.GELU(), torch.nn.Dropout(0.1), linear(512, 256))
    trained = torch.nn.ModuleList([model.encoder.layers[-4:], head]).to(DEVICE).requires_grad_(True)
    sounds = {path: audio.load(path) for path in [*train["path"], *validation["path"]]}
    model.eval()

    def embed(rows: pd.DataFrame) -> torch.Tensor:
        batch = prepare(
            [sounds[path] for path in rows["path"]],
            sampling_rate=16000,
            padding=True,
            return_attention_mask=True,
            return_tensors="pt",
        ).to(DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=recipe.precision == "mixed"):
            states = model(**batch).last_hidden_state.float()
        mask = model._get_feature_vector_attention_mask(states.shape[1], batch.attention_mask)[..., None]
        return torch.nn.functional.normalize(head((states * mask).sum(1) / mask.sum(1)))

    @torch.no_grad()
    def embed_all(rows: pd.DataFrame) -> np.ndarray:
        size = recipe.batch_size
        return torch.cat([embed(rows[first : first + size]) for first in range(0, len(rows), size)]).cpu().numpy()

    for number, stage in enumerate(STAGES):
        own, optimiser = train if number else _binary(train), torch.optim.AdamW(trained.parameters(), 1e-4)
        codes = np.stack([own["grade"], *(pd.factorize(own[name])[0] for name in ("patient", "language"))])
        for epoch in range(recipe.epochs):
            trained.train()
            for places in sampling.epoch(stage, own, recipe.batch_size, np.random.default_rng([0, number, epoch])):
                batch = Batch(*torch.from_numpy(codes[:, places]).to(DEVICE))
                LOSSES[stage](embed(own.iloc[places]), batch, recipe).backward()
                optimiser.step()
                optimiser.zero_grad()
            trained.eval()
            Linear.fit(embed_all(own), own["grade"].to_numpy(), 3)(embed_all(validation))


def _binary(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(grade=rows["grade"].clip(upper=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=1, help="of each of the four stages")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--random", metavar="TYPE", help="random weights of hubert, wavlm...")
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    # The plain loop too is spared cuDNN's attention, which plans anew for each length.
    torch.backends.cuda.enable_cudnn_sdp(False)

    def timed(way: Callable[..., None], encoder: str, precision: str) -> float:
        recipe = Recipe(batch_size=16, epochs=arguments.epochs, patience=9, precision=precision)
        if DEVICE == "cuda":  # It loads each kernel on first use.
            way(encoder, *sentences(32, 0), recipe)
        train, validation = sentences(arguments.sentences, arguments.seed)
        started = time.perf_counter()
        way(encoder, train, validation, recipe)
        return time.perf_counter() - started

    with TemporaryDirectory() as scratch:
        if arguments.random:
            AutoModel.from_config(AutoConfig.for_model(arguments.random)).save_pretrained(scratch)
        header("Precision", "speechgrade, s", "Plain loop, s", "Ratio")
        for precision in ("mixed", "float32"):
            own, other = (timed(way, scratch if arguments.random else ENCODER, precision) for way in (ours, plain))
            row(precision, f"{own:.1f}", f"{other:.1f}", f"{other / own:.1f}x")


if __name__ == "__main__":
    main()
