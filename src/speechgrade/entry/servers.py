"""The workspace's own MLflow and Prefect servers, on this machine alone. Each lasts as long as its `with` block."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection

from filelock import FileLock

from speechgrade.core.errors import SpeechgradeError, UsageError
from speechgrade.core.privacy import switch_off_usage_reporting
from speechgrade.core.workspace import Workspace
from speechgrade.platform import mlflow_store

LOOPBACK = "127.0.0.1"
STARTUP_SECONDS = 180


def listen(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(
            f"Port {port} of {address} cannot be used ({getattr(error, 'strerror', error)}). Name another."
        ) from None


def prefect_settings(workspace: Workspace) -> None:
    """Prefect reads its settings once, as it is imported."""
    switch_off_usage_reporting()
    (home := workspace.local / "prefect").mkdir(parents=True, exist_ok=True)
    # A hospital's proxy cannot reach a server on this machine.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ.update(PREFECT_HOME=str(home), no_proxy=f"{direct},{LOOPBACK}" if direct else LOOPBACK)
    # By default any web page may call it, and whoever can call it can have commands run.
    os.environ.setdefault("PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS", "http://none.invalid")
    os.environ.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")


@contextmanager
def temporary_prefect_server(workspace: Workspace) -> Iterator[None]:
    """On a thread, so that it ends with this process however that ends. Call it before Prefect is imported."""
    address = listen(LOOPBACK, 0)
    os.environ["PREFECT_API_URL"] = f"http://{LOOPBACK}:{address.getsockname()[1]}/api"
    import uvicorn
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.server.api.server import create_app

    with _whole_prefect_database(workspace):
        server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="critical"))
        (thread := threading.Thread(target=server.run, args=([address],), daemon=True)).start()
        while not server.started:
            thread.join(0.05)
            if not thread.is_alive():
                raise SpeechgradeError(
                    f"Prefect's server did not start. If the disk has room, delete {workspace.local / 'prefect'}: "
                    "it holds only the history of flows."
                )
    try:
        yield
    finally:
        for worker in (APILogWorker, EventsWorker):
            worker.drain_all(timeout=10)
        server.should_exit = True
        thread.join(10)


@contextmanager
def _whole_prefect_database(workspace: Workspace) -> Iterator[None]:
    """Prefect cannot finish a database whose making was cut short."""
    database, unfinished = workspace.local / "prefect/prefect.db", workspace.local / "prefect/unfinished"
    with FileLock(unfinished.with_suffix(".lock")):
        if unfinished.exists() or not database.exists():
            unfinished.touch()
            for file in database.parent.glob(f"{database.name}*"):
                file.unlink()
        yield
        unfinished.unlink(missing_ok=True)


@contextmanager
def prefect_server(workspace: Workspace, port: int, *options: str) -> Iterator[str]:
    prefect_settings(workspace)
    own = {
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.local / "prefect/ui"),
    }
    with ExitStack() as stack:
        with _whole_prefect_database(workspace):
            url = stack.enter_context(
                _server(workspace, ["prefect", "server", "start", *options], port, "/api/health", own)
            )
        yield url


@contextmanager
def mlflow_server(workspace: Workspace, port: int) -> Iterator[str]:
    store = ["--backend-store-uri", mlflow_store.tracking_uri(workspace)]
    store += ["--default-artifact-root", mlflow_store.artifact_root(workspace), "--no-serve-artifacts"]
    own = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
    with _server(workspace, ["mlflow", "server", *store, "--workers", "1"], port, "/health", own) as url:
        yield url


@contextmanager
def _server(workspace: Workspace, command: list[str], port: int, health: str, own: dict[str, str]) -> Iterator[str]:
    listen(LOOPBACK, port).close()
    # So that the server is stopped when this process is.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    log = workspace.local / f"{command[0]}-{port}.log"
    with log.open("wb") as output:
        arguments = [sys.executable, "-m", *command, "--host", LOOPBACK, "--port", str(port)]
        child = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | own,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not _answers(port, health):
            if child.poll() is not None or time.monotonic() > deadline:
                raise SpeechgradeError(f"The {command[0]} server did not start. {log} says why.")
            time.sleep(0.2)
        yield f"http://{LOOPBACK}:{port}"
    finally:
        for stop in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, stop)
                child.wait(10)


def _answers(port: int, path: str) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=2)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
