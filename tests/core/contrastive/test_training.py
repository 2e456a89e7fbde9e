import numpy as np
import pandas as pd
import pytest
import torch
from accelerate.state import AcceleratorState
from helpers import random_model, relative_error, rounding, save_encoder, write_sound
from safetensors.torch import load_file
from threadpoolctl import threadpool_limits

from speechgrade import DataError, Encoder, SpeechgradeError
from speechgrade.core.contrastive import encoders, launch, network, training
from speechgrade.core.contrastive.frames import FrameStore
from speechgrade.core.contrastive.losses import LOSSES, Batch
from speechgrade.core.contrastive.settings import STAGES, Recipe, Resources
from speechgrade.core.encoders import geometry
from speechgrade.core.encoders.crew import Hands
from speechgrade.core.encoders.kernels import Hardware, attention, drop
from speechgrade.core.encoders.tuning import BASE_FOLDER, FILE, Tuning
from speechgrade.core.files import file_digest, read_record
from speechgrade.core.recordings import Recording

RECIPE = {"layers": 2, "batch_size": 8, "epochs": 2, "learning_rate": 1e-3, "precision": "float32"}


@pytest.fixture(autouse=True)
def _fresh_accelerate_on_one_thread():
    """OpenMP's threads would spin while another test has the other core."""
    AcceleratorState._reset_state()
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Pitch tells the grade. The shortest recording is too short for time masking."""
    folder, found = tmp_path_factory.mktemp("speech"), []
    for n in range(30):
        path = write_sound(folder / f"{n}.wav", n, (300, 1100, 2900)[n % 3] + 7 * n, seconds=0.1 + n / 100)
        found.append((file_digest(path), path, f"s{n % 15}", "ab"[n // 3 % 2], n % 3, round(16000 * (0.1 + n / 100))))
    return pd.DataFrame(found, columns=["audio", "path", "patient", "language", "grade", "samples"])


def store(encoder, rows, folder, budget=1e9):
    recordings = {audio: Recording(path, audio) for audio, path in zip(rows["audio"], rows["path"], strict=True)}
    frames = FrameStore(Encoder(encoder, 2), recordings, folder / "frames")
    return frames, frames.fill(dict(zip(rows["audio"], rows["samples"], strict=True)), budget)


def train(frames, rows, folder, processes=1, seconds=1e9, **recipe):
    tuning = Tuning.of(
        "base", None, frames.encoder.checkpoint.fingerprint, dict(rows.groupby("patient")["audio"].agg(list))
    )
    job = training.Job("job", folder, None, STAGES[1:], 0, rows[:21], rows[21:], tuning)
    launch.train([job], frames, Recipe(**RECIPE | recipe), Resources(processes=processes, checkpoint_seconds=seconds))
    assert job.done
    return job


def distance(first, second):
    one, other = (load_file(job.folder / FILE) for job in (first, second))
    return max((one[name] - other[name]).abs().max().item() for name in one)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("hubert", {}),
        ("wavlm", {}),
        ("data2vec-audio", {}),
        ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
    ],
)
def test_gradients_equal_those_of_transformers(kind, settings, rows, tmp_path, monkeypatch):
    # Several packs, of which the first ones are computed twice.
    for name in ("CPU_FRAMES", "GPU_FRAMES"):
        monkeypatch.setattr(network, name, (30, 60))
    model, rows = random_model(kind, **settings), rows[:12]
    frames, _ = store(save_encoder(model, tmp_path / "base"), rows, tmp_path)
    trainer = training.Trainer(frames.encoder.checkpoint, Recipe(**RECIPE, dropout=False), frames.get)
    batch = Batch(*(torch.tensor(pd.factorize(rows[name])[0]) for name in ("grade", "patient", "language")))
    loss = trainer.backward("cross_lingual", rows["audio"].tolist(), batch)

    ours = trainer.network.tensors
    head = torch.nn.Sequential(torch.nn.Linear(32, 512), torch.nn.GELU(), torch.nn.Linear(512, 256))
    names = {
        f"{place}.{part}": f"head.{name}.{part}"
        for place, name in ((0, "expand"), (2, "contract"))
        for part in ("weight", "bias")
    }
    head.load_state_dict({theirs: ours[name] for theirs, name in names.items()})
    outputs = []
    model.encoder.layers[-1].register_forward_hook(
        lambda *call: outputs.append(call[2][0] if isinstance(call[2], tuple) else call[2])
    )
    for recording in frames.recordings.values():
        sound = torch.from_numpy(recording.waveform())
        model(((sound - sound.mean()) / (sound.var(correction=0) + 1e-7).sqrt())[None])
    z = torch.nn.functional.normalize(head(torch.cat([output.mean(1) for output in outputs])))
    expected = LOSSES["cross_lingual"](z, batch, Recipe())
    expected.backward()
    theirs = dict(model.named_parameters()) | {names[name]: each for name, each in head.named_parameters()}
    assert set(ours) == {name for name in theirs if name.startswith(("head", "encoder.layers.2", "encoder.layers.3"))}
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    largest = max(theirs[name].grad.norm() for name in ours)
    for name, value in ours.items():
        assert (value.grad.cpu() - theirs[name].grad).norm() <= 1e-3 * theirs[name].grad.norm() + 1e-6 * largest, name


def test_a_job_that_was_cut_short_or_had_no_cache_ends_with_the_same_weights(
    tiny_encoder, rows, tmp_path, monkeypatch, capsys
):
    frames, kept = store(tiny_encoder, rows, tmp_path)
    whole, steps, backward = train(frames, rows, tmp_path / "whole"), [], training.Trainer.backward
    curve = read_record(whole.folder / training.RESULT)["curve"]
    assert (kept, [point["stage"] for point in curve]) == (30, [stage for stage in STAGES[1:] for _ in "12"])

    def failing(*arguments):
        steps.append(None)
        if len(steps) in (3, 12):
            raise KeyboardInterrupt
        return backward(*arguments)

    monkeypatch.setattr(training.Trainer, "backward", failing)
    frames, kept = store(tiny_encoder, rows, tmp_path, budget=120_000)
    assert (0 < kept < 15, (frames.folder / "cache.sqlite").stat().st_size <= 120_000) == (True, True)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(frames, rows, tmp_path / "cut", seconds=0)
    assert distance(whole, train(frames, rows, tmp_path / "cut")) <= rounding(frames.encoder)
    assert (len(steps), "resuming ordinal, in epoch 2" in capsys.readouterr().err) == (18 + 2, True)


def test_a_stage_stops_early_and_keeps_its_best_epoch(tiny_encoder, rows, tmp_path, monkeypatch):
    scores, weights = iter([0.5, 0.9, 0.8, 0.7] * 3), []
    monkeypatch.setattr(
        training.Trainer, "_validate", lambda self, _: weights.append(self.network.snapshot()) or next(scores)
    )
    job = train(store(tiny_encoder, rows, tmp_path)[0], rows, tmp_path / "job", epochs=9)
    assert len(weights) == 12
    assert all(value.equal(weights[9][name]) for name, value in load_file(job.folder / FILE).items())


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="each process takes a GPU")
def test_two_processes_train_as_one_does(tiny_encoder, rows, tmp_path):
    frames, _ = store(tiny_encoder, rows, tmp_path)
    one, two = (train(frames, rows, tmp_path / str(n), n, dropout=False, batch_size=9, epochs=1) for n in (1, 2))
    first, second = (read_record(job.folder / training.RESULT)["curve"] for job in (one, two))
    assert [point["loss"] for point in second] == pytest.approx([point["loss"] for point in first], rel=1e-3)
    assert distance(one, two) < RECIPE["learning_rate"] / 2


def test_a_trained_encoder_is_an_encoder_that_knows_whom_it_heard(tiny_encoder, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(geometry, "WINDOW_FRAMES", 8)
    frames, _ = store(tiny_encoder, rows, tmp_path)
    job = train(frames, rows, tmp_path / "job", precision="mixed", epochs=1)
    frames.encoder.checkpoint.copy_to(job.folder / BASE_FOLDER)
    encoder, sounds, kept = (
        Encoder(job.folder),
        [each.waveform() for each in frames.recordings.values()],
        frames.get(rows["audio"]),
    )
    served = encoder.embed(sounds)
    assert (served.shape, np.linalg.norm(served, axis=1)) == ((30, 256), pytest.approx(1))
    assert (
        encoder.specs == Encoder(encoders.trained(frames.encoder.checkpoint, job)).specs != Encoder(tiny_encoder).specs
    )
    assert relative_error(np.concatenate(list(encoder.finish(2, kept))), served) < 1e-5
    trained = network.Network(frames.encoder.checkpoint, Recipe(**RECIPE)).eval()
    batch = Batch(*(torch.tensor(pd.factorize(rows[name])[0]) for name in ("grade", "patient", "language")))
    before = LOSSES["boundary"](trained(kept), batch, Recipe())
    trained.restore(load_file(job.folder / FILE))
    assert LOSSES["boundary"](trained(kept), batch, Recipe()) < before
    assert relative_error(trained(kept).detach().numpy(), served) < 1e-4
    assert (Encoder(job.folder, 2).embed(sounds) == Encoder(tiny_encoder, 2).embed(sounds)).all()

    assert encoder.tuning.heard({"s3": [], "renamed": [rows["audio"][0]], "new": ["other"]}) == ["s3", "renamed"]
    with pytest.raises(DataError, match="trained on s3, so they cannot be scored"):
        encoder.tuning.require_unseen("it", {"s3": []})
    with pytest.raises(SpeechgradeError, match="Use that layer alone"):
        Encoder(job.folder, [2, 4])
    save_encoder(random_model("hubert", intermediate_size=8), job.folder / BASE_FOLDER)
    with pytest.raises(SpeechgradeError, match="trained from other weights"):
        Encoder(job.folder).embed(sounds)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = drop(torch.ones(999, 201), 0.1)
    assert ((dropped == 0).float().mean().item(), dropped.mean().item()) == pytest.approx((0.1, 1), abs=0.005)


@pytest.mark.parametrize("mask", [None, torch.tensor([True, True, False, True]), torch.tensor([0.0, 1, -2, 3])])
def test_attention_with_dropout_is_on_average_that_without(mask):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 4, 8).expand(-1, 20_000, -1, -1, -1)
    hardware, mask = (
        Hardware(torch.device("cpu"), torch.float32, onednn=False, padded=True),
        mask if mask is None else mask[None],
    )
    dropped, whole = (attention(query, key, value, mask, hardware, Hands(), rate) for rate in (0.2, 0))
    assert (dropped - whole).abs().mean() > 0.1
    torch.testing.assert_close(dropped.mean(0), whole[0], atol=0.03, rtol=0)
