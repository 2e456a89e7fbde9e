"""Small encoders, recordings and cohorts, made on the spot."""

import csv

import numpy as np
import soundfile
import torch

REAL_ENCODER = "facebook/wav2vec2-base-960h"
LABELS = ["normal", "reduced", "poor"]
TASKS = ["pa", "兔子"]
TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "conv_dim": [16] * 7,
    "num_conv_pos_embedding_groups": 4,
}


def random_model(kind, head=False, **settings):
    """A real architecture. Biases and norms are moved from 0 and 1, where forgetting one would not show."""
    from transformers import AutoConfig, AutoModel, AutoModelForCTC

    torch.manual_seed(0)
    model = (AutoModelForCTC if head else AutoModel).from_config(AutoConfig.for_model(kind, **TINY | settings)).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            spread = 0.3 if parameter.ndim == 1 or "rel_" in name else parameter[0].numel() ** -0.5
            parameter.add_(spread * torch.randn_like(parameter))
    return model


def save_encoder(model, folder, normalise=True):
    from transformers import Wav2Vec2FeatureExtractor

    model.save_pretrained(folder)
    Wav2Vec2FeatureExtractor(do_normalize=normalise).save_pretrained(folder)
    return folder


def reference_frames(model, waveform, normalise=True):
    """(layers, frames, hidden) by transformers, for one recording alone."""
    from transformers import Wav2Vec2FeatureExtractor

    inputs = Wav2Vec2FeatureExtractor(do_normalize=normalise)(waveform, sampling_rate=16000, return_tensors="pt")
    with torch.inference_mode():
        return torch.cat(model.base_model(inputs.input_values, output_hidden_states=True).hidden_states).numpy()


def pooled(frames):
    return np.concatenate([frames.mean(-2, dtype=np.float64), frames.std(-2, dtype=np.float64)], axis=-1)


def relative_error(found, expected):
    """The worst, over recordings and layers."""
    return (np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def rounding(encoder):
    """How far a result may depend on its batch. On x86 not at all: a rerun must give the same table."""
    from speechgrade.core.encoders.kernels import Hardware

    return 0 if Hardware.choose(encoder.device, "exact").onednn else 1e-4


def noise(samples, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, samples).astype(np.float32)


def write_sound(path, seed=0, pitch=300.0, seconds=0.3, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    time = np.arange(int(seconds * rate)) / rate
    soundfile.write(path, 0.3 * np.sin(2 * np.pi * pitch * time) + 0.2 * noise(len(time), seed), rate)
    return path


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def make_patients(folder, numbers, take=0):
    """Rows for patients whose pitch tells their grade. Every id and path holds PLANTED."""
    rows = []
    for number in numbers:
        speaker, grade = f"PLANTED{number:03}", number % 3
        for index, task in enumerate(TASKS):
            path = f"audio/{speaker}/{index}.wav"
            pitch = (300, 1100, 2900)[grade] * (1 + 0.3 * index) + number
            write_sound(folder / path, seed=2 * number + index + take, pitch=pitch, seconds=0.3 + number / 500)
            rows.append({"path": path, "speaker": speaker, "task": task, "label": LABELS[grade]})
    return rows


PITCHES = {"m": 300, "pʰ": 900, "s": 2500, "a": 600, "iː": 1500, "u": 4000}
TONES = {"control": 1, "mild": 0.4, "severe": 0.1}


def tone_speaker(folder, number, label, times=10, **cells):
    """Each phone is a tone, which a less clear speaker swaps for another more often."""
    from praatio import textgrid

    rng = np.random.default_rng(number)
    said = rng.permutation(list(PITCHES) * times).tolist()
    pitches = [PITCHES[phone if rng.random() < TONES[label] else rng.choice(list(PITCHES))] for phone in said]
    sound = np.sin(2 * np.pi * np.repeat(pitches, 800).cumsum() / 16000) / 3 + noise(800 * len(said), number)
    soundfile.write(folder / f"{number}.wav", sound, 16000)
    grid = textgrid.Textgrid()
    grid.addTier(
        textgrid.IntervalTier(
            "phones", [(i / 20, (i + 1) / 20, phone) for i, phone in enumerate(said)], 0, len(said) / 20
        )
    )
    grid.save(str(folder / f"{number}.TextGrid"), "long_textgrid", True)
    return {
        "path": f"{number}.wav",
        "alignment": f"{number}.TextGrid",
        "speaker": f"{number:03}",
        "label": label,
    } | cells
