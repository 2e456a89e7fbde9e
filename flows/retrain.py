"""The flows from raw audio to a promoted model: one that `speechgrade run` loads, and one for a schedule."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.states import Completed

from speechgrade.core.errors import BusyError
from speechgrade.core.locking import run_lock
from speechgrade.core.workspace import Workspace, allow_looks
from speechgrade.entry.tasks import decide, ingest, remember, reproduce
from speechgrade.platform.dvc import mend, stages

WORKSPACE = Workspace(Path(__file__).parents[1])


def bring_up_to_date(study: str) -> list[dict[str, Any]]:
    inputs = ingest(WORKSPACE.root, study)
    mend(WORKSPACE)
    for stage in stages(WORKSPACE, study):
        reproduce(WORKSPACE.root, stage)
    decisions = decide(WORKSPACE.root, study)
    # A decision is a record. The last stage makes the registry follow it.
    reproduce(WORKSPACE.root, f"register@{study}")
    remember(WORKSPACE.root, study, inputs)
    return decisions


@flow(name="speechgrade-retrain", flow_run_name="{study}", persist_result=False)
def retrain(study: str) -> list[dict[str, Any]]:
    """Bring a study's DVC stages up to date, then promote each model that passes the policy."""
    with run_lock(WORKSPACE, f"the flow for study {study}"):
        return bring_up_to_date(study)


@flow(name="speechgrade-retrain-if-new", flow_run_name="{study}", persist_result=False)
def retrain_if_new(study: str, look: bool = False) -> Any:
    """The same, if the data or the settings have changed. It scores no held-out patient unless told to `look`."""
    allow_looks(look)
    try:
        with run_lock(WORKSPACE, f"the scheduled flow for study {study}"):
            if ingest(WORKSPACE.root, study)["finished"]:
                return Completed(name="Unchanged", message="There is no new data.")
            before = [model.champion() for model in WORKSPACE.study(study).every_model()]
            promoted = any(decision["promoted"] and decision not in before for decision in bring_up_to_date(study))
            return Completed(name="Promoted" if promoted else "Kept")
    except BusyError as error:
        return Completed(name="Skipped", message=str(error))
