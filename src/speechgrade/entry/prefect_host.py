"""Runs a workspace's flow, on the user's Prefect server or else on a temporary one."""

import os
import runpy
import signal

from speechgrade.core.contrastive.settings import read_study
from speechgrade.core.errors import SpeechgradeError
from speechgrade.core.files import Record
from speechgrade.core.locking import run_lock
from speechgrade.core.policy import Policy
from speechgrade.core.privacy import switch_off_usage_reporting
from speechgrade.core.progress import say
from speechgrade.core.workspace import StudyPaths


def run_flow(study: StudyPaths) -> list[Record]:
    workspace = study.workspace
    # A mistake in these should not cost the start of a server, let alone a whole run.
    read_study(study.settings)
    Policy.read(workspace.policy)
    study.manifest()
    # Prefect reads its settings once, as it is imported.
    switch_off_usage_reporting()
    os.environ["PREFECT_HOME"] = str(workspace.local / "prefect")
    os.environ["PREFECT_SERVER_EPHEMERAL_ENABLED"] = "true"
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
    # A hospital's proxy cannot reach the temporary server.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    # Prefect's log, with its tracebacks, goes to its server. The terminal gets each error once, from the command.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    with run_lock(workspace, f"speechgrade run {study.name}"):
        (workspace.local / "prefect").mkdir(exist_ok=True)
        say(f"Starting the flow for study {study.name}.")
        _reach_server()
        decision: list[Record] = runpy.run_path(str(workspace.root / "flows/retrain.py"))["retrain"](study.name)
    return decision


def _reach_server() -> None:
    """Starts the temporary server if there is no other. It must outlive a Ctrl-C, to be told that the flow ended."""
    from prefect import get_client

    # A child inherits the signals that are blocked.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        client = get_client(sync_client=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    with client:
        if client.api_healthcheck():
            raise SpeechgradeError(f"Prefect does not answer at {client.api_url}. Start it, or unset PREFECT_API_URL.")
