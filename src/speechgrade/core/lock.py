"""A model's lock: one hash of its weights, feature specs, data version, settings and arms. Standard library only."""

from pathlib import Path

from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import Record, digest, file_digest, read_record

DESCRIPTION, WEIGHTS, LOCK = "model.json", "weights.safetensors", "lock.json"
AVERAGE, ENCODER_FOLDER = "average.safetensors", "encoder"


def compute_lock(folder: Path) -> Record:
    """The lock record of a saved model. It names no patient, so it can be kept in git.

    Code versions are left out, so that an upgrade spends no look at the held-out patients. So is where the encoder is
    found: the feature spec holds a hash of its weights.
    """
    description = read_record(folder / DESCRIPTION)
    del description["encoder"]
    parts = {
        "model": digest([file_digest(folder / WEIGHTS), file_digest(folder / AVERAGE), description]),
        **{key: description[key] for key in ("study", "feature_specs", "data_version", "settings", "declared")},
    }
    return {"lock": digest(parts), **parts}


def verify_lock(folder: Path) -> Record:
    try:
        record = read_record(folder / LOCK)
        intact = record == compute_lock(folder)
    except OSError, KeyError:
        intact = False
    if not intact:
        raise IntegrityError(f"The model in {folder} is not the one that was locked: a file is changed or missing.")
    return record
