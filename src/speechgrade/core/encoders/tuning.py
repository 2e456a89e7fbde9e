"""A trained encoder's own file: the weights that replace its base's, what that base is, and whom it heard."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from safetensors import SafetensorError, safe_open

from speechgrade.core.errors import DataError, EncoderError, name_some
from speechgrade.core.files import FORMAT, digest, short

FILE, BASE_FOLDER = "trained.safetensors", "base"
# A speaker is known by their id, and under another id by any of this many of their recordings.
MARKED_RECORDINGS = 8

Speakers = Mapping[str, Iterable[str]]
"""Each speaker's recordings, by the hash of their audio."""


@dataclass(frozen=True)
class Tuning:
    base: str
    """A model on the hub, or else the folder of that name beside this file."""
    revision: str | None
    base_weights: str
    salt: str
    seen: list[str]
    """Salted hashes of the speakers whom it was trained or stopped on."""

    @classmethod
    def of(cls, base: str, revision: str | None, base_weights: str, speakers: Speakers) -> Self:
        heard = {name: sorted(audio) for name, audio in speakers.items()}
        salt = digest(heard)
        marks = {_mark(salt, key) for name, audio in heard.items() for key in (name, *audio[:MARKED_RECORDINGS])}
        return cls(base if revision else BASE_FOLDER, revision, base_weights, salt, sorted(marks))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "np") as file:
                about = json.loads(file.metadata()["speechgrade"])
        except SafetensorError, KeyError, TypeError, ValueError:
            raise EncoderError(f"{path} is damaged: it is no trained encoder.") from None
        if (found := about.pop("format")) != FORMAT:
            raise EncoderError(f"{path} has format {found}, and this speechgrade reads {FORMAT}. Upgrade speechgrade.")
        return cls(**about)

    @property
    def metadata(self) -> dict[str, str]:
        return {"speechgrade": json.dumps({"format": FORMAT, **asdict(self)})}

    def heard(self, speakers: Speakers) -> list[str]:
        seen = set(self.seen)
        return [name for name, audio in speakers.items() if any(_mark(self.salt, x) in seen for x in (name, *audio))]

    def require_unseen(self, encoder: str, speakers: Speakers) -> None:
        if heard := self.heard(speakers):
            raise DataError(
                f"Encoder {encoder} was trained on {name_some(heard)}, so they cannot be scored as unseen. Exclude "
                "them. If they are other people with the same ids, give them a `corpus` column."
            )


def _mark(salt: str, key: str) -> str:
    return short(digest([salt, key]))
