"""A fitted model, with all that serving needs to compute what training computed."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load, save

from speechgrade.core.analysis import replacement
from speechgrade.core.corpora.severity import HEALTHY_SPELLINGS
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.errors import DataError
from speechgrade.core.files import Record, digest, read_record, short, write_record
from speechgrade.core.learning.classifier import Classifier
from speechgrade.core.learning.uncertainty import Uncertainty
from speechgrade.core.lock import AVERAGE, DESCRIPTION, WEIGHTS, verify_lock
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.visits import Aggregation, Blocks, aggregate


@dataclass(frozen=True)
class Model:
    study: str
    synthetic: bool
    labels: list[str]
    tasks: list[str]
    aggregation: Aggregation
    encoder: dict[str, Any]
    """`name`, and the hub's commit as `revision`, which is None for a folder."""
    feature_specs: list[FeatureSpec]
    """One for each layer that it takes."""
    data_version: str
    settings: dict[str, Any]
    declared: Record
    """What else was settled before the held-out patients were seen: each arm's hash, and any analysis of them."""
    seen: list[str]
    """The training patients, as `seen_marks` gives them. They also fitted the uncertainty and the arms."""
    uncertainty: Uncertainty
    classifier: Classifier
    average: Blocks
    """(layers, tasks, size): the training patients' mean visit."""
    aetiology: str = ""
    """Whose patients it grades, if not everyone's."""

    @property
    def versions(self) -> list[str]:
        return [spec.version for spec in self.feature_specs]

    def probabilities(self, blocks: Blocks) -> Floats:
        return self.uncertainty.probabilities(self.classifier.logits(aggregate(blocks, self.aggregation)))

    def grades(self, probabilities: Floats) -> list[Record]:
        """For each patient: `label`, `probabilities`, the conformal set as `possible`, and `refer`."""
        return [
            {
                "label": self.labels[chances.argmax()],
                "probabilities": dict(zip(self.labels, chances.tolist(), strict=True)),
                "possible": [label for label, kept in zip(self.labels, members, strict=True) if kept],
                "refer": bool(members.sum() >= self.uncertainty.refer_from),
            }
            for chances, members in zip(probabilities, self.uncertainty.sets(probabilities), strict=True)
        ]

    def takes(self, aetiology: str) -> bool:
        """Whether it is for a speaker of this aetiology. An empty one is taken on the caller's word."""
        return not self.aetiology or aetiology.casefold() in ("", self.aetiology, *HEALTHY_SPELLINGS)

    def explained(self, visit: Blocks) -> Record:
        """One visit's grade, with `task_effects`: what that grade loses in probability if each task is made average."""
        probabilities = self.probabilities(visit[None])
        effects = self.effects(visit[None], probabilities.argmax(1))[0].tolist() if len(self.tasks) > 1 else []
        return self.grades(probabilities)[0] | {"task_effects": dict(zip(self.tasks, effects, strict=False))}

    def effects(self, blocks: Blocks, y: Codes) -> Floats:
        calibrate = self.uncertainty.probabilities
        return replacement.effects(self.classifier, calibrate, self.aggregation, blocks, self.average, y)

    def saw(self, patient: str) -> bool:
        return seen_marks([patient], self.data_version)[0] in self.seen

    def require_unseen(self, patients: Iterable[str]) -> None:
        if seen := [patient for patient in patients if self.saw(patient)]:
            raise DataError(f"The model was trained on {', '.join(seen)}, so it cannot be scored on them as unseen.")

    def save(self, folder: Path) -> None:
        description = {key: value for key, value in vars(self).items() if key not in ("classifier", "average")}
        description |= {"feature_specs": [*map(asdict, self.feature_specs)], "uncertainty": asdict(self.uncertainty)}
        write_record(folder / DESCRIPTION, description)
        self.classifier.save(folder / WEIGHTS)
        (folder / AVERAGE).write_bytes(save({"average": self.average}))

    @classmethod
    def load(cls, folder: Path) -> Model:
        """Only a locked model loads, and only as it was locked."""
        verify_lock(folder)
        description = read_record(folder / DESCRIPTION)
        description["feature_specs"] = [FeatureSpec(**spec) for spec in description["feature_specs"]]
        description["uncertainty"] = Uncertainty(**description["uncertainty"])
        average = load((folder / AVERAGE).read_bytes())["average"]
        return cls(**description, classifier=Classifier.load(folder / WEIGHTS), average=average)


def seen_marks(patients: Iterable[str], data_version: str) -> list[str]:
    """Hashes, so that a shared model shows no list of names."""
    return sorted(short(digest([data_version, patient])) for patient in patients)


def online_version(versions: Sequence[str], tasks: Sequence[str]) -> str:
    """One name for what a model takes of a visit: these layers of these tasks, in this order."""
    return short(digest([list(versions), list(tasks)]))


def lineage(model: Model, lock: str, look: Record | None) -> Record:
    versions = model.versions
    return {
        "lock": lock,
        "data_version": model.data_version,
        "feature_version": versions[0] if len(versions) == 1 else short(digest(versions)),
        "layer_versions": versions,
        "online_version": online_version(versions, model.tasks),
        "encoder_revision": model.encoder["revision"],
        "look": look and look["look"],
    }
