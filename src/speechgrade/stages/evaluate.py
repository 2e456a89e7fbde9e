"""The one look at the held-out patients that a locked model gets."""

from speechgrade.core import metrics
from speechgrade.core.files import digest, read_record, write_record
from speechgrade.core.ledger import describe_look
from speechgrade.core.lock import verify_lock
from speechgrade.core.model import Model
from speechgrade.core.predictions import prediction_rows
from speechgrade.core.workspace import StudyPaths


def run(study: StudyPaths) -> None:
    model, lock = Model.load(study.model), verify_lock(study.model)["lock"]
    patients = read_record(study.held_out_patients)["patients"]
    if not patients:
        write_record(study.evaluation, {"look": None, "looks": 0, "summary": None, "predictions": []})
        return
    from speechgrade.stages.examples import Examples

    names, ledger = [patient["patient"] for patient in patients], study.workspace.ledger
    model.require_unseen(names)
    look = describe_look(study.name, lock, digest(patients), names, study.workspace.ledger_key.read_bytes().strip())
    # Before the look, so that no failure can leave one uncounted.
    ledger.enter(look)
    features = Examples(study, patients).vectors(model.feature_spec.version, model.tasks, model.aggregation)
    probabilities = model.classifier.probabilities(features)
    codes = [model.labels.index(patient["label"]) for patient in patients]
    evaluation = {
        "look": look,
        "looks": ledger.most_looks(look),
        "summary": metrics.summarise(codes, probabilities.argmax(1), model.labels),
        "predictions": prediction_rows(patients, probabilities, model.labels),
    }
    write_record(study.evaluation, evaluation)
