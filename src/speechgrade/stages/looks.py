"""The way to the held-out patients, which leads through the ledger."""

from collections.abc import Sequence

from speechgrade.core.files import Record, digest, read_record
from speechgrade.core.ledger import describe_look
from speechgrade.core.model import Model
from speechgrade.core.workspace import StudyPaths


def take(study: StudyPaths, models: Sequence[Model], lock: str, patients: Sequence[Record]) -> Record:
    """Enter a look, before it is taken. There is no `look` if there is nobody to score, or if this run may not."""
    names, workspace = [patient["patient"] for patient in patients], study.workspace
    for model in models:
        model.require_unseen(names)
    look = describe_look(study.name, lock, digest(patients), names, workspace.ledger_key.read_bytes().strip())
    if not names or not (read_record(study.look)["allowed"] or workspace.ledger.holds(look)):
        return {"look": None, "looks": 0, "unscored": len(names)}
    workspace.ledger.enter(look)
    return {"look": look, "looks": workspace.ledger.most_looks(look), "unscored": 0}
