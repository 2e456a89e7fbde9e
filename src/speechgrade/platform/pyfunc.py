"""The MLflow model: raw audio in, grades out. MLflow saves this file as code, so the model holds no pickle."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from speechgrade.core.grading import Grader
from speechgrade.core.manifest import Manifest
from speechgrade.core.predictions import flat
from speechgrade.core.sheets import as_text


class SpeechGrader(PythonModel):  # type: ignore[misc]
    # The signature is given when the model is logged, and is not to be inferred from the annotations.
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.grader = Grader(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """A row a recording in, with its file's bytes as `audio`. A row a visit out."""
        rows = model_input.set_axis(range(1, len(model_input) + 1))
        audio = {f"audio {row}": bytes(content) for row, content in rows["audio"].items()}
        table = as_text(rows.drop(columns="audio")).assign(path=list(audio))
        grades, _ = self.grader.grade(Manifest(Path("The input"), table), audio.__getitem__)
        return pd.DataFrame(
            {"speaker": grade["speaker"], "visit": grade["visit"] or "", "label": grade["label"], **flat(grade)}
            for grade in grades
        )


set_model(SpeechGrader())
