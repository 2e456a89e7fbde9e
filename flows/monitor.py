"""The flow that watches a study's champions."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.states import Completed

from speechgrade.entry.tasks import watch

ROOT = Path(__file__).parents[1]


@flow(name="speechgrade-monitor", flow_run_name="{study}", persist_result=False)
def monitor(study: str) -> Any:
    """Look for drift and for a fall in accuracy. An automation can alert on the state `Flagged`."""
    flagged = watch(ROOT, study)
    return Completed(name="Flagged", message=", ".join(flagged)) if flagged else Completed(name="Quiet")
