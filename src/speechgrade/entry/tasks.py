"""The Prefect tasks that the flows in `flows/` are made of."""

import textwrap
import time
from pathlib import Path
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact

from speechgrade.core.errors import BusyError
from speechgrade.core.files import Record, digest, short
from speechgrade.core.progress import say
from speechgrade.core.workspace import Workspace
from speechgrade.entry import terminal
from speechgrade.entry.forking import FORKS
from speechgrade.platform import dvc
from speechgrade.stages import freshness, promote


def _worth_retrying(_task: Any, run: Any, state: Any) -> bool:
    """A stage that was killed, as when memory runs short, resumes. Faults in the data would only be found again."""
    error = state.result(raise_on_failure=False)
    return isinstance(error, BusyError) or (isinstance(error, dvc.StageFailedError) and error.killed)


@task(
    task_run_name="{stage}",
    retries=2,
    retry_delay_seconds=[2, 10],
    retry_condition_fn=_worth_retrying,
    persist_result=False,
)
def reproduce(root: Path, stage: str) -> None:
    """Bring one stage of `dvc.yaml` up to date."""
    started = time.monotonic()
    ran = dvc.reproduce(Workspace(root), stage, FORKS.run)
    outcome = f"done in {time.monotonic() - started:.1f} s" if ran else "up to date"
    get_run_logger().info("%s: %s", stage, outcome)
    say(f"{stage}: {outcome}")


@task(persist_result=False)
def decide(root: Path, study: str) -> list[Record]:
    """Judge the study's models by the policy, and show the result in Prefect. It names no patient."""
    paths = Workspace(root).study(study)
    decisions = [promote.decide(model) for model in paths.models()]
    show(f"result-{short(digest(study))}", study, terminal.results(paths, decisions).partition("\nNext:")[0])
    return decisions


@task(persist_result=False)
def ingest(root: Path, study: str) -> Record:
    """Hash the manifest, its audio and the settings. `finished` says whether a run has ended on just these."""
    state = freshness.state(paths := Workspace(root).study(study))
    return {"state": state, "finished": freshness.is_finished(paths, state)}


def remember(root: Path, study: str, inputs: Record) -> None:
    freshness.finish(Workspace(root).study(study), inputs["state"])


@task(persist_result=False)
def watch(root: Path, study: str) -> list[str]:
    """Monitor each champion of the study. Returns what was flagged."""
    from speechgrade.stages.monitor import monitor

    models = Workspace(root).study(study).every_model()
    found = [monitor(model, champion) for model in models if (champion := model.champion())]
    show(f"monitoring-{short(digest(study))}", study, "\n\n".join(map(terminal.monitoring, found)) or "No champion.")
    return [f"{each['model']}: {aspect}" for each in found for aspect in each["flagged"]]


def show(key: str, title: str, text: str) -> None:
    """As an artifact of the flow's run. Indented, it is not read as Markdown."""
    create_markdown_artifact(textwrap.indent(text, "    "), key=key, description=title)
