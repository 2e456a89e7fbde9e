"""A feature store and model registry for grading clinical speech."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speechgrade.core.encoders.encoder import Encoder
    from speechgrade.core.errors import DataError, SpeechgradeError
    from speechgrade.core.learning.nested import nested_cv
    from speechgrade.core.learning.ordinal import OrdinalClassifier

__version__ = "0.1.0"
__all__ = ["DataError", "Encoder", "OrdinalClassifier", "SpeechgradeError", "nested_cv"]

# Resolved on first use, so that the command starts without loading torch.
_HOMES = {
    "DataError": "core.errors",
    "Encoder": "entry.encoders",
    "OrdinalClassifier": "core.learning.ordinal",
    "SpeechgradeError": "core.errors",
    "nested_cv": "core.learning.nested",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
