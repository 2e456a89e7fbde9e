"""Starts the service."""

import gc
import os
import threading
from pathlib import Path

from speechgrade.core.errors import SpeechgradeError, UsageError
from speechgrade.core.workspace import Workspace
from speechgrade.entry.servers import listen
from speechgrade.entry.service.guards import is_loopback

TOKEN_VARIABLE, SHORTEST_TOKEN = "SPEECHGRADE_TOKEN", 16


def serve(address: str, port: int, alias: str) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if (token or not is_loopback(address)) and (len(token) < SHORTEST_TOKEN or not token.isascii()):
        raise UsageError(
            f"To serve other machines, set {TOKEN_VARIABLE} to a secret of {SHORTEST_TOKEN} or more letters and digits."
        )
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    with listen(address, port) as socket:
        import uvicorn

        from speechgrade.entry.service.app import create_app
        from speechgrade.entry.service.hosting import Host
        from speechgrade.platform.mlflow import connect

        host = Host(Workspace.around(Path.cwd()), alias)
        with connect(host.workspace) as registry:
            if not any(entry.version for entry in registry.entries(alias)):
                others = " To try one that is not promoted: --alias challenger." * (alias == "champion")
                raise SpeechgradeError(f"No registered model has the alias @{alias}.{others}")
        host.refresh()
        if not host.served:
            raise SpeechgradeError("There is nothing to serve.")
        # It logs no requests: a mistaken URL may hold a patient's id.
        server = uvicorn.Server(
            uvicorn.Config(
                create_app(host, token), log_level="warning", server_header=False, timeout_graceful_shutdown=60
            )
        )
        # The command hardly collects garbage, which suits a short run and not a long one.
        gc.collect()
        gc.set_threshold(5_000, 10, 10)
        threading.Thread(target=host.follow, daemon=True).start()
        shown = f"[{address}]" if ":" in address else address
        print(f"The page is at http://{shown}:{socket.getsockname()[1]}/. Ctrl-C stops it.", flush=True)
        try:
            server.run([socket])
        finally:
            host.stop()
