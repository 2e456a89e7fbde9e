"""Every look at held-out patients. Standard library only.

A look is a file in `registry/`, for git. It is also mirrored outside git, so that checking out an older commit takes
no look back. Patients appear under keyed hashes, and the key stays in `data/`.
"""

import hmac
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from speechgrade.core.files import Record, digest, read_record, read_records, short, write_record


def mark(patient: str, key: bytes) -> str:
    return hmac.new(key, patient.encode(), "sha256").hexdigest()[:16]


def describe_look(study: str, lock: str, data_version: str, patients: Iterable[str], key: bytes) -> Record:
    """The same locked model on the same held-out data is the same look, however often it is computed."""
    marks = sorted(mark(patient, key) for patient in patients)
    look = short(digest([lock, data_version]))
    return {"look": look, "study": study, "lock": lock, "data_version": data_version, "patients": marks}


@dataclass(frozen=True)
class Ledger:
    folder: Path
    mirror: Path

    def enter(self, look: Record) -> None:
        self.restore()
        if not (path := self.mirror / f"{look['look']}.json").exists():
            write_record(path, {**look, "time": datetime.now(UTC).isoformat(timespec="seconds")})
            self.restore()

    def holds(self, look: Record) -> bool:
        self.restore()
        return (self.folder / f"{look['look']}.json").exists()

    def restore(self) -> None:
        """Give each of the two folders the looks that only the other has."""
        for source, target in ((self.folder, self.mirror), (self.mirror, self.folder)):
            for path in source.glob("*.json"):
                if not (target / path.name).exists():
                    write_record(target / path.name, read_record(path))

    def most_looks(self, look: Record) -> int:
        """The largest number of different models, of any study, that one of this look's patients was used to score."""
        self.restore()
        pairs = {(patient, entry["lock"]) for entry in read_records(self.folder) for patient in entry["patients"]}
        models = Counter(patient for patient, _ in pairs)
        return max(models[patient] for patient in look["patients"])

    def looks_beside(self, look: str | None) -> int:
        """`most_looks` of a look that is entered, by its name."""
        self.restore()
        return self.most_looks(read_record(path)) if (path := self.folder / f"{look}.json").exists() else 0

    def looks_at(self, patient: str) -> list[str]:
        """Given their `mark`."""
        self.restore()
        return [entry["look"] for entry in read_records(self.folder) if patient in entry["patients"]]
