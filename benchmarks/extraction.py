"""Extraction speed beside what a user could pick instead. Needs the `benchmarks` extra.

Each way is warmed up on other recordings, then meets every timed recording once. The ways take turns on each of
several slices, so that a change in the machine's speed reaches them all.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import ENCODER, data, header, row
from transformers import AutoConfig, AutoModel, Wav2Vec2FeatureExtractor

from speechgrade import Encoder
from speechgrade.core import audio
from speechgrade.core.encoders.checkpoint import find_checkpoint
from speechgrade.core.encoders.kernels import Hardware

Way = Callable[[list[np.ndarray]], np.ndarray]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SLICES = 4
preprocess = Wav2Vec2FeatureExtractor(return_attention_mask=True)


def transformers_way(model: torch.nn.Module, batch: int, *, half: bool) -> Way:
    def embed(waveforms: list[np.ndarray]) -> np.ndarray:
        rows = []
        for first in range(0, len(waveforms), batch):
            inputs = preprocess(
                waveforms[first : first + batch], sampling_rate=16000, padding=True, return_tensors="pt"
            )
            mask = inputs.attention_mask.to(DEVICE) if batch > 1 else None
            with torch.inference_mode(), torch.autocast(DEVICE, enabled=half):
                states = model(inputs.input_values.to(DEVICE), attention_mask=mask).last_hidden_state.float()
            for state, frames in zip(
                states, model._get_feat_extract_output_lengths(inputs.attention_mask.sum(1)), strict=True
            ):
                rows.append(torch.cat([state[:frames].mean(0), state[:frames].std(0, correction=0)]))
        return torch.stack(rows).cpu().numpy()

    return embed


def onnx_way(model: torch.nn.Module, scratch: Path) -> Way:
    import onnxruntime

    with warnings.catch_warnings(action="ignore"):
        axes = {"audio": {1: "samples"}}
        torch.onnx.export(
            model, torch.zeros(1, 16000), scratch / "m.onnx", input_names=["audio"], dynamic_axes=axes, dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(scratch / "m.onnx", options)

    def embed(waveforms: list[np.ndarray]) -> np.ndarray:
        inputs = (preprocess(waveform, sampling_rate=16000, return_tensors="np").input_values for waveform in waveforms)
        states = (session.run(None, {"audio": each})[0][0] for each in inputs)
        return np.stack([np.concatenate([state.mean(0), state.std(0)]) for state in states])

    return embed


def recordings(real: bool) -> dict[str, list[np.ndarray]]:
    if real:
        words = sorted(data("digit-words").glob("*.flac"))
        sentences = sorted(data("learner-sentences").rglob("*.opus"))[2::5]
        return {"words": [*map(audio.load, words)], "sentences": [*map(audio.load, sentences)]}
    rng = np.random.default_rng(0)
    lengths = {"words": rng.integers(3000, 11_000, 2000), "sentences": rng.integers(35_000, 100_000, 500)}
    share = 1 if DEVICE == "cuda" else 8
    return {name: [rng.normal(0, 0.1, n).astype(np.float32) for n in each[::share]] for name, each in lengths.items()}


def compare(name: str, waveforms: list[np.ndarray], ways: dict[str, Way], each: int | None) -> None:
    warm_up, *slices = (waveforms[first :: SLICES + 1] for first in range(SLICES + 1))
    if each:
        slices = [slices[0][first : first + each] for first in range(0, 48, each)]
    seconds, results = dict.fromkeys(ways, 0.0), {way: [] for way in ways}
    for embed in ways.values():
        embed(warm_up[:16])
    for part in slices:
        for way, embed in ways.items():
            time.sleep(0.2)  # Lets the last way's threads stop spinning.
            started = time.perf_counter()
            results[way].append(embed(part))
            seconds[way] += time.perf_counter() - started
    speech = sum(len(waveform) for part in slices for waveform in part) / audio.SAMPLE_RATE
    header(f"{name}: {sum(map(len, slices))}, {speech:.0f} s", "x real time", "exact is", "fast is", "worst error")
    expected = np.concatenate(results["transformers loop"])
    for way in ways:
        error = np.linalg.norm(np.concatenate(results[way]) - expected, axis=1) / np.linalg.norm(expected, axis=1)
        ratios = [f"{seconds[way] / seconds[ours]:.2f}x" for ours in ("exact", "fast")]
        row(way, f"{speech / seconds[way]:.1f}", *ratios, f"{error.max():.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", metavar="TYPE", help="random weights of hubert, wavlm... and noise: needs no files")
    parser.add_argument("--each", type=int, metavar="N", help="time calls of N recordings, not of a fifth of them all")
    arguments = parser.parse_args()
    kind = arguments.random
    # The peers get true float32 too, and are spared cuDNN's attention, which plans anew for each length.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.enable_cudnn_sdp(False)
    with TemporaryDirectory() as scratch:
        if kind:
            AutoModel.from_config(AutoConfig.for_model(kind)).save_pretrained(scratch)
        folder = scratch if kind else find_checkpoint(ENCODER).folder
        model = AutoModel.from_pretrained(folder).to(DEVICE).eval()
        ways = {"transformers loop": transformers_way(model, 1, half=False)}
        # Emulated bfloat16 would take an hour.
        if Hardware.choose(torch.device(DEVICE), "fast").dtype != torch.float32:
            ways["transformers loop, autocast"] = transformers_way(model, 1, half=True)
        if DEVICE == "cuda":
            ways["padded batches of 16"] = transformers_way(model, 16, half=False)
            ways["padded batches of 16, autocast"] = transformers_way(model, 16, half=True)
        else:
            ways["ONNX Runtime"] = onnx_way(model, Path(scratch))
        ways |= {precision: Encoder(folder, precision=precision).embed for precision in ("exact", "fast")}
        for name, waveforms in recordings(real=not kind).items():
            compare(name, waveforms, ways, arguments.each)


if __name__ == "__main__":
    main()
