"""Runs or schedules a workspace's flows, on the user's Prefect server or else on one of its own."""

import os
import runpy
from collections.abc import Callable, Sequence
from contextlib import chdir, nullcontext
from typing import Any

from speechgrade.core.contrastive.settings import read_study
from speechgrade.core.errors import SpeechgradeError, UsageError
from speechgrade.core.files import Record, digest
from speechgrade.core.locking import run_lock
from speechgrade.core.policy import Policy
from speechgrade.core.progress import say
from speechgrade.core.workspace import StudyPaths
from speechgrade.entry.forking import FORKS
from speechgrade.entry.servers import LOOPBACK, prefect_server, prefect_settings, temporary_prefect_server
from speechgrade.stages import freshness


def run_flows(studies: Sequence[StudyPaths], show: Callable[[StudyPaths, list[Record]], None]) -> None:
    """In turn. `show` is given each study's decisions."""
    workspace = studies[0].workspace
    for study in studies:
        _check(study)
    prefect_settings(workspace)
    # Prefect's log, with its tracebacks, goes to its server. The terminal gets each error once, from the command.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    with run_lock(workspace, "speechgrade run"):
        say("Starting Prefect.")
        if not all(freshness.is_finished(study, freshness.state(study)) for study in studies):
            FORKS.prepare()
        with nullcontext() if os.environ.get("PREFECT_API_URL") else temporary_prefect_server(workspace):
            _reach_server()
            retrain = runpy.run_path(str(workspace.root / "flows/retrain.py"))["retrain"]
            for study in studies:
                show(study, retrain(study.name))


def serve_schedules(
    studies: Sequence[StudyPaths], cron: str, monitor_cron: str, timezone: str | None, look: bool, port: int
) -> None:
    """Until it is stopped. One flow runs at a time, and a run that is due while the last still goes on is dropped."""
    workspace = studies[0].workspace
    for study in studies:
        _check(study)
    prefect_settings(workspace)
    shared = os.environ.get("PREFECT_API_URL")
    os.environ.setdefault("PREFECT_API_URL", f"http://{LOOPBACK}:{port}/api")

    from prefect import serve
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.flows import load_flow_from_entrypoint
    from prefect.schedules import Cron

    def deployment(entrypoint: str, expression: str, **parameters: Any) -> Any:
        try:
            return load_flow_from_entrypoint(entrypoint).to_deployment(
                # Workspaces may share a server.
                f"{parameters['study']}-{digest(str(workspace.root))[:6]}",
                schedule=Cron(expression, timezone=timezone),
                parameters=parameters,
                concurrency_limit=ConcurrencyLimitConfig(
                    limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
                ),
            )
        except ValueError:
            raise UsageError(
                f"'{expression}' is no cron expression, such as '0 2 * * *'"
                + f", or {timezone} is no time zone" * bool(timezone)
                + "."
            ) from None

    with chdir(workspace.root):
        deployments = [
            deployment("flows/retrain.py:retrain_if_new", cron, study=each.name, look=look) for each in studies
        ]
        deployments += [deployment("flows/monitor.py:monitor", monitor_cron, study=each.name) for each in studies]
        with nullcontext(shared) if shared else prefect_server(workspace, port) as url:
            _reach_server()
            print(f"Retraining at '{cron}', and monitoring at '{monitor_cron}' ({timezone or 'UTC'}).")
            print(f"Prefect: {url}. Ctrl-C stops the schedules.", flush=True)
            serve(*deployments, print_starting_message=False, limit=1)


def _check(study: StudyPaths) -> None:
    """A mistake in these should not cost the start of a server, let alone a whole run."""
    read_study(study.settings)
    Policy.read(study.workspace.policy)
    study.manifest()


def _reach_server() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise SpeechgradeError(f"Prefect does not answer at {client.api_url}. Start it, or unset PREFECT_API_URL.")
