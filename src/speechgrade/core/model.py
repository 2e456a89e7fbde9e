"""A fitted model, with all that serving needs to compute what training computed."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load, save

from speechgrade.core.classifier import Classifier
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.errors import DataError
from speechgrade.core.files import digest, read_record, short, write_record
from speechgrade.core.lock import DESCRIPTION, WEIGHTS, verify_lock
from speechgrade.core.visits import Aggregation


@dataclass(frozen=True)
class Model:
    study: str
    synthetic: bool
    labels: list[str]
    tasks: list[str]
    aggregation: Aggregation
    encoder: dict[str, Any]
    """`name`, and the hub's commit as `revision`, which is None for a folder."""
    feature_spec: FeatureSpec
    data_version: str
    settings: dict[str, Any]
    seen: list[str]
    """The training patients, as `seen_marks` gives them."""
    classifier: Classifier

    def saw(self, patient: str) -> bool:
        return seen_marks([patient], self.data_version)[0] in self.seen

    def require_unseen(self, patients: Iterable[str]) -> None:
        if seen := [patient for patient in patients if self.saw(patient)]:
            raise DataError(f"The model was trained on {', '.join(seen)}, so it cannot be scored on them as unseen.")

    def save(self, folder: Path) -> None:
        description = {**vars(self), "feature_spec": asdict(self.feature_spec)}
        del description["classifier"]
        write_record(folder / DESCRIPTION, description)
        (folder / WEIGHTS).write_bytes(save(self.classifier.arrays()))

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """Only a locked model loads, and only as it was locked."""
        verify_lock(folder)
        description = read_record(folder / DESCRIPTION)
        description["feature_spec"] = FeatureSpec(**description["feature_spec"])
        return cls(**description, classifier=Classifier.from_arrays(load((folder / WEIGHTS).read_bytes())))


def seen_marks(patients: Iterable[str], data_version: str) -> list[str]:
    """Hashes, so that a shared model shows no list of names."""
    return sorted(short(digest([data_version, patient])) for patient in patients)
