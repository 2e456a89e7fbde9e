"""The commands that operate a registry: promotion, serving, schedules, monitoring and forgetting."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from speechgrade.core.card import describe
from speechgrade.core.errors import DataError, UsageError
from speechgrade.core.files import Record, short
from speechgrade.core.reading import Reading
from speechgrade.core.report.wording import figure
from speechgrade.core.workspace import ModelPaths, Workspace
from speechgrade.entry import terminal
from speechgrade.entry.commands import changing, read


def promote(model: str | None, override: str | None) -> int:
    from speechgrade.stages.promote import decide

    if override is not None and not override.strip():
        raise UsageError("--override needs a reason, which is recorded with the decision.")
    decision = _change(model, "promote", lambda paths: decide(paths, asked=True, override=(override or "").strip()))
    print(terminal.decided(decision))
    return 0 if decision["promoted"] else 1


def rollback(model: str | None, reason: str) -> None:
    from speechgrade.stages.promote import roll_back

    decision = _change(model, "rollback", lambda paths: roll_back(paths, reason.strip()))
    print(
        f"models:/{decision['model']}@champion is {short(decision['lock'])} again, in place of "
        f"{short(decision['previous_champion'])}."
    )


def _change(name: str | None, what: str, decide: Callable[[ModelPaths], Record]) -> Record:
    from speechgrade.stages.register import follow

    workspace = Workspace.current()
    model, *others = workspace.models(name)
    if others:
        raise UsageError(f"Name the model: {', '.join(each.name for each in (model, *others))}.")
    with changing(workspace, f"speechgrade {what}"):
        decision = decide(model)
        follow(model.study)
    return decision


def status(model: str | None, card: bool, as_json: bool) -> None:
    from speechgrade.platform.mlflow_store import aliases, shared_uri
    from speechgrade.stages import register

    workspace, found = Workspace.current(), list[Record]()
    for paths in workspace.models(model):
        champion, versions = paths.champion(), {} if shared_uri() else aliases(workspace, paths.name)
        results = {"champion": paths.find(champion["lock"])} if champion else {}
        if paths.result.intact and paths.result.metrics["lineage"]["lock"] != (champion or {}).get("lock"):
            results["challenger"] = paths.result
        for alias, result in results.items():
            report = result.metrics
            lock = report["lineage"]["lock"]
            found.append(
                {
                    "model": paths.name,
                    "alias": alias,
                    "version": versions.get(alias),
                    "lock": lock,
                    "intact": result.intact,
                }
                | {"synthetic": report["synthetic"], "macro_f1": report["development"]["macro_f1"]}
                | {"looks": workspace.ledger.looks_beside(report["lineage"]["look"])}
                | {
                    "decisions": [each for each in paths.decisions() if each["lock"] == lock],
                    "card": register.card(paths, result),
                }
            )
    if as_json:
        print(json.dumps(found, indent=1))
    elif card:
        print(*(f"@{each['alias']}: {each['card']}" for each in found), sep="\n\n\n")
    else:
        rows = [["model", "alias", "version", "lock", "macro-F1", "looks", ""]]
        for each in found:
            marks = " ".join(["SYNTHETIC"] * each["synthetic"] + ["CHANGED SINCE IT WAS LOCKED"] * (not each["intact"]))
            rows.append(
                [
                    each["model"],
                    each["alias"],
                    str(each["version"] or "-"),
                    short(each["lock"]),
                    figure(each["macro_f1"]),
                    str(each["looks"]),
                    marks,
                ]
            )
        last = [
            f"{e['model']}@{e['alias']}, {describe(e['decisions'][-1]) if e['decisions'] else 'not judged yet.'}"
            for e in found
        ]
        print(terminal.table(rows), "", *last, sep="\n")


def serve(host: str, port: int, alias: str) -> None:
    from speechgrade.entry.service import server

    with suppress(KeyboardInterrupt):
        server.serve(host, port, alias.removeprefix("@"))


def monitor(model: str | None, manifest: Path | None, reading: Reading, as_json: bool) -> None:
    from speechgrade.stages.monitor import monitor

    given = read(manifest.absolute(), reading) if manifest else None
    found = [
        monitor(paths, champion, given) for paths in Workspace.current().models(model) if (champion := paths.champion())
    ]
    if not found:
        raise DataError("There is no champion to monitor.")
    print(json.dumps(found, indent=1) if as_json else "\n\n".join(map(terminal.monitoring, found)))


def schedule(study: str | None, **options: Any) -> None:
    from speechgrade.entry.prefect_host import serve_schedules

    workspace = Workspace.current()
    with suppress(KeyboardInterrupt):
        serve_schedules(
            [workspace.study(name) for name in ([study] if study else workspace.listed()["studies"])], **options
        )


def ui(port: int, prefect_port: int) -> None:
    from speechgrade.entry.servers import mlflow_server, prefect_server
    from speechgrade.platform.mlflow_store import experiment_ids, shared_uri
    from speechgrade.platform.mlflow_view import RESULTS_PAGE

    workspace, shared = Workspace.current(), os.environ.get("PREFECT_API_URL")
    with suppress(KeyboardInterrupt), ExitStack() as servers:
        if shared_uri():
            print("MLflow: MLFLOW_TRACKING_URI is set, so the runs are there.")
        else:
            print(f"MLflow: {(url := servers.enter_context(mlflow_server(workspace, port)))}")
            for name, number in experiment_ids(workspace).items():
                print(f"  Runs of {name}: {url}{RESULTS_PAGE.format(number)}", flush=True)
        if shared:
            print("Prefect: PREFECT_API_URL is set, so the flows are there.")
        else:
            print(f"Prefect: {servers.enter_context(prefect_server(workspace, prefect_port, '--no-services'))}")
        if not (shared and shared_uri()):
            print("Ctrl-C stops them.", flush=True)
            signal.pause()


def forget(speaker: str, yes: bool) -> int:
    from speechgrade.stages.forgetting import Forgetting

    workspace = Workspace.current()
    with changing(workspace, "speechgrade forget"):
        forgetting = Forgetting(workspace, speaker)
        print(*forgetting.preview(), sep="\n")
        if not yes:
            if not sys.stdin.isatty():
                raise UsageError("Nothing was removed. This needs a confirmation: run it in a terminal, or give --yes.")
            if input("This cannot be undone. Type the id again to go on: ").strip() not in (
                speaker,
                forgetting.patient,
            ):
                print("Nothing was removed.")
                return 1
        print("", *forgetting.carry_out(), sep="\n")
    return 0
