"""The development patients, as the stages that train see them."""

from collections.abc import Sequence

import numpy as np
from safetensors.numpy import load_file

from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.files import Record, digest, read_record
from speechgrade.core.learning.search import Job, Layers, make_folds
from speechgrade.core.predictions import label_codes
from speechgrade.core.study import PRIMARY, EncoderSettings, Plan, Study
from speechgrade.core.visits import Blocks, aggregate
from speechgrade.core.workspace import StudyPaths


class TrainingSet:
    def __init__(self, study: StudyPaths) -> None:
        self.study, self.settings = study, Study.read(study.settings)
        self.index = read_record(study.training / study.feature_index.name)
        self.patients: list[Record] = read_record(study.development_patients)["patients"]
        self.names = [patient["patient"] for patient in self.patients]
        self.data_version = digest(self.patients)
        self.codes = label_codes(self.patients, self.settings.labels)
        self.folds = make_folds(self.codes, self.settings.folds.count, self.settings.folds.seed) + 1
        self.primary = self.settings.plans[PRIMARY]
        self.job = Job(self.primary.recipe, self.codes)

    def source(self, encoder: EncoderSettings) -> Record:
        """Its name, and the hub's commit."""
        return {key: self.index["encoders"][encoder.key][key] for key in ("name", "revision")}

    def specs(self, encoder: EncoderSettings) -> dict[int, FeatureSpec]:
        specs = {
            t["spec"]["layer"]: FeatureSpec(**t["spec"]) for t in self.index["tables"] if t["encoder"] == encoder.key
        }
        about = self.index["encoders"][encoder.key]
        return {layer: specs[layer] for layer in encoder.candidates(about["depth"], trained=about["trained"])}

    def versions(self, encoder: EncoderSettings) -> list[str]:
        return [spec.version for spec in self.specs(encoder).values()]

    def blocks(self, versions: Sequence[str]) -> Blocks:
        return np.concatenate(
            [load_file(self.study.training / f"{version}.safetensors")["blocks"] for version in versions], axis=1
        )

    def layers(self, plan: Plan) -> Layers:
        return {
            layer: aggregate(self.blocks([spec.version]), plan.aggregation, self.names)
            for layer, spec in self.specs(plan.encoder).items()
        }
