"""Encoders by any of their names, including a registered model's."""

from pathlib import Path
from typing import Any

from speechgrade.core.encoders import encoder
from speechgrade.core.workspace import MODELS, Workspace


class Encoder(encoder.Encoder):
    __doc__ = encoder.Encoder.__doc__

    def __init__(self, name: str | Path, *options: Any, **keywords: Any) -> None:
        if str(name).startswith(MODELS):
            from speechgrade.platform.mlflow import copy_encoder

            name = copy_encoder(str(name), Workspace.around(Path.cwd()))
        super().__init__(name, *options, **keywords)
