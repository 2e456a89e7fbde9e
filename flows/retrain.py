"""The flow that `speechgrade run` loads: from raw audio to a promoted model."""

from pathlib import Path
from typing import Any

from prefect import flow

from speechgrade.core.locking import run_lock
from speechgrade.core.workspace import Workspace
from speechgrade.entry.tasks import decide, reproduce
from speechgrade.platform.dvc import stages

WORKSPACE = Workspace(Path(__file__).parents[1])


@flow(name="speechgrade-retrain", flow_run_name="{study}", persist_result=False)
def retrain(study: str) -> list[dict[str, Any]]:
    """Bring a study's DVC stages up to date, then promote its model if it passes the policy."""
    with run_lock(WORKSPACE, f"the flow for study {study}"):
        for stage in stages(WORKSPACE, study):
            reproduce(WORKSPACE.root, stage)
        decision = decide(WORKSPACE.root, study)
        # The decision is a record. The last stage makes the registry follow it.
        reproduce(WORKSPACE.root, f"register@{study}")
    return decision
