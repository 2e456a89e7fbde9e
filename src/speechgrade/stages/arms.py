"""An arm's files, and its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import Record, atomic, digest, file_digest, read_record, write_record
from speechgrade.core.lock import WEIGHTS
from speechgrade.core.metrics import Floats
from speechgrade.core.workspace import StudyPaths

RECORD = "arm.json"


class Weights(Protocol):
    def save(self, path: Path) -> None: ...


@dataclass(frozen=True)
class Arm:
    name: str
    like: str
    encoder: str | None
    weights: Path
    inputs: Record
    results: Record

    @property
    def versions(self) -> list[str]:
        """Of the layers that its final model takes."""
        offered = dict(zip(self.inputs["features"]["layers"], self.inputs["features"]["versions"], strict=True))
        return [offered[each["layer"]] for each in self.results["layers"]]

    @property
    def description(self) -> Record:
        """For a report. It names no patient."""
        features = self.inputs["features"] or {}
        return {
            **{key: getattr(self, key) for key in ("name", "like", "encoder")},
            **{key: self.inputs[key] for key in ("classifier", "grid", "blend", "column", "collapse")},
            **{key: features.get(key) for key in ("layers", "aggregation")},
            **{key: self.results[key] for key in ("model", "folds")},
        }

    def predictions(self, logits: Floats, labels: Sequence[str]) -> NDArray[Any]:
        """A regression's scores, or else places among the study's `labels`."""
        if logits.shape[1] == 1:
            return logits[:, 0]
        own = [label for _, label in self.inputs["collapse"]] if self.inputs["collapse"] else labels
        return np.array([labels.index(own[code]) for code in logits.argmax(1)])


def save(folder: Path, weights: Weights, inputs: Record, results: Record) -> None:
    with atomic(folder) as draft:
        draft.mkdir()
        weights.save(draft / WEIGHTS)
        checksum = digest([file_digest(draft / WEIGHTS), inputs, results])
        write_record(draft / RECORD, {"inputs": inputs, "results": results, "checksum": checksum})


def is_intact(folder: Path) -> bool:
    try:
        record = read_record(folder / RECORD)
        return bool(record["checksum"] == digest([file_digest(folder / WEIGHTS), record["inputs"], record["results"]]))
    except OSError, KeyError, IntegrityError:
        return False


def fingerprint(folder: Path) -> str:
    """What the lock holds of an arm: its weights and all that decides how they are used."""
    record = read_record(folder / RECORD)
    return digest([file_digest(folder / WEIGHTS), record["inputs"], record["results"]["model"]])


def load(study: StudyPaths, declared: Record) -> list[Arm]:
    """The arms that were locked with a model, and only as they were locked."""
    index, arms = read_record(study.arms_index)["arms"], []
    for name, entry in declared["arms"].items():
        if not is_intact(folder := study.arms / name) or fingerprint(folder) != entry["hash"]:
            raise IntegrityError(f"Arm {name} is not the one that was locked with the model. Run `dvc repro`.")
        record = read_record(folder / RECORD)
        arms.append(
            Arm(name, entry["like"], index[name]["encoder"], folder / WEIGHTS, record["inputs"], record["results"])
        )
    return arms


def spectrograms(study: StudyPaths, visits: Sequence[Record]) -> list[list[NDArray[np.float32]]]:
    """Log-mel frames of each recording of each visit."""
    from speechgrade.core.encoders.checkpoint import LOG_MEL
    from speechgrade.core.encoders.encoder import Encoder
    from speechgrade.core.extraction import waveforms
    from speechgrade.stages.embed import stored_recordings

    found: dict[tuple[str, str], list[NDArray[np.float32]]] = {(each["patient"], each["visit"]): [] for each in visits}
    rows = pd.read_parquet(study.recordings).merge(pd.DataFrame(list(found), columns=["patient", "visit"]))
    frames = Encoder(LOG_MEL).frames(waveforms(stored_recordings(study, rows)))
    for patient, visit, own in zip(rows["patient"], rows["visit"], frames, strict=True):
        found[patient, visit].append(own)
    return list(found.values())
