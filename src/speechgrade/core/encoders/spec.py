"""What an embedding depends on, besides its recording."""

from dataclasses import asdict, dataclass
from typing import Literal

from speechgrade.core.files import digest, short

Precision = Literal["exact", "fast"]

# Attention takes memory with the square of the length, and the encoders were pretrained on far less than this.
WINDOW_FRAMES = 1500


@dataclass(frozen=True)
class FeatureSpec:
    """`weights` is a hash of the checkpoint's files, so a model has one version from the hub or from any folder."""

    weights: str
    normalise: bool
    layer: int
    precision: Precision
    preprocessing: str = "mono, centred, 16 kHz by soxr"
    window_frames: int = WINDOW_FRAMES
    pooling: str = "mean, population standard deviation"

    @property
    def version(self) -> str:
        return short(digest(asdict(self)))
