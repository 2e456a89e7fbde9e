"""Finds an encoder's files, on the hub or in a folder, and says what they hold without loading them."""

import json
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from textwrap import shorten
from typing import Any

from speechgrade.core.encoders.tuning import BASE_FOLDER, FILE, Tuning
from speechgrade.core.errors import EncoderError
from speechgrade.core.files import digest, file_digest
from speechgrade.core.privacy import switch_off_usage_reporting

LOG_MEL = "log-mel"
# In order of preference. An index names the shards of a large checkpoint.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
SETTINGS_FILES = ("config.json", "preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None = None
    """The hub's commit. None for a user's own folder, and for a trained encoder."""
    trained: Path | None = None
    """The file whose weights replace some of those in `folder`."""

    @cached_property
    def tuning(self) -> Tuning | None:
        return Tuning.read(self.trained) if self.trained else None

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._read("config.json")

    @cached_property
    def normalise(self) -> bool:
        """Whether the checkpoint takes waveforms of unit variance. As in transformers, it does unless it says no."""
        settings = self._read("processor_config.json").get("feature_extractor") or self._read(
            "preprocessor_config.json"
        )
        if (rate := settings.get("sampling_rate", 16_000)) != 16_000:
            raise EncoderError(f"Encoder {self.name} takes audio at {rate} Hz. Only 16 kHz encoders are supported.")
        return bool(settings.get("do_normalize", True))

    @cached_property
    def weight_files(self) -> list[Path]:
        for name in WEIGHT_FILES:
            if (self.folder / name).is_file():
                names = set(self._read(name)["weight_map"].values()) if name.endswith(".json") else {name}
                return [self.folder / name for name in sorted(names)]
        return []

    @cached_property
    def fingerprint(self) -> str:
        base = digest([self.config, [file_digest(path) for path in self.weight_files]])
        if self.tuning and self.tuning.base_weights != base:
            raise EncoderError(f"Encoder {self.name} was trained from other weights than those in {self.folder}.")
        return digest([base, file_digest(self.trained)]) if self.trained else base

    def copy_to(self, folder: Path) -> None:
        """Everything that loading reads, but for a trained encoder's base on the hub."""
        if self.trained:
            shutil.copytree(self.trained.parent, folder)
            return
        folder.mkdir(parents=True)
        names = (*SETTINGS_FILES, *(name for name in WEIGHT_FILES if name.endswith(".json")))
        for file in [self.folder / name for name in names if (self.folder / name).is_file()] + self.weight_files:
            shutil.copyfile(file, folder / file.name)

    @property
    def complete(self) -> bool:
        return bool(self.config and self.weight_files) and all(path.is_file() for path in self.weight_files)

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except ValueError as error:
            raise EncoderError(f"{path} is not valid JSON: {error}") from None


def find_checkpoint(name: str, revision: str = "main") -> Checkpoint:
    """A folder, else a copy of the hub's model that is already here, else a download."""
    folder = Path(name).expanduser()
    if (trained := folder / FILE).is_file():
        tuning = Tuning.read(trained)
        base = _from_hub(tuning.base, tuning.revision) if tuning.revision else Checkpoint(name, folder / BASE_FOLDER)
        checkpoint = replace(base, name=name, revision=None, trained=trained)
    else:
        checkpoint = Checkpoint(name, folder) if folder.is_dir() else _from_hub(name, revision)
    if not checkpoint.complete:
        raise EncoderError(f"Encoder {name} needs config.json, and model.safetensors or pytorch_model.bin.")
    if checkpoint.trained:
        checkpoint.fingerprint  # noqa: B018 (raises if its base has changed)
    config = checkpoint.config
    # A model that squeezes its frames has another frame rate than its convolutions give.
    if (
        not {"conv_kernel", "conv_stride", "hidden_size", "num_hidden_layers"} <= config.keys()
        or "squeeze_factor" in config
    ):
        raise EncoderError(
            f"Encoder {name} is a '{config.get('model_type')}' model, which is not supported. "
            "Use HuBERT, WavLM, data2vec-audio, wav2vec 2.0 or a relative of theirs."
        )
    return checkpoint


def _from_hub(name: str, revision: str) -> Checkpoint:
    switch_off_usage_reporting()
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    def at(folder: Path) -> Checkpoint:
        return Checkpoint(name, folder, revision=folder.name)

    try:
        # transformers' own download may have left out the preprocessor's settings. False means the hub has none.
        config, preprocessor = (try_to_load_from_cache(name, file, revision=revision) for file in SETTINGS_FILES[:2])
        if isinstance(config, str) and preprocessor is not None and at(Path(config).parent).complete:
            return at(Path(config).parent)
        for weights in (["model*.safetensors*"], ["pytorch_model*.bin*"]):
            folder = snapshot_download(name, revision=revision, allow_patterns=[*SETTINGS_FILES, *weights])
            if (checkpoint := at(Path(folder))).complete:
                break
    except Exception as error:  # The hub's client raises its own, its HTTP library's and the system's errors.
        raise EncoderError(
            f"Encoder {name} is not a folder, and cannot be fetched from the model hub "
            f"({type(error).__name__}: {shorten(str(error), 200)}).\n"
            "Check the name. Without a connection, download the model on another machine (`hf download NAME "
            "--local-dir FOLDER`) and give that folder: `--encoder FOLDER`, or `encoder.name` in the study's file."
        ) from None
    return checkpoint
