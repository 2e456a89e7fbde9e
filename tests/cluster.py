"""A Ray cluster of two nodes on loopback, each with one core."""

import re
import secrets
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import psutil
from huggingface_hub.constants import HF_HUB_CACHE
from serving import Server, free_port, until

from speechgrade.core.privacy import QUIET

START = """
import signal, sys
from ray.cluster_utils import Cluster
cluster, size = Cluster(), {"num_cpus": 1, "object_store_memory": 300 << 20}
cluster.add_node(gcs_server_port=int(sys.argv[1]), include_dashboard=False, **size)
print("second raylet", cluster.add_node(**size).all_processes["raylet"][0].process.pid, flush=True)
signal.pause()
"""
LOOPBACK_ONLY = QUIET | {
    # Or it binds to the machine's outer address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
}


@contextmanager
def two_nodes(environment):
    # A short path, for the sockets in it.
    with TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        folder, port, settings = Path(scratch), free_port(), LOOPBACK_ONLY | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        # With no such file, a head node asks the clouds' metadata addresses where it is.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        own = environment | settings | {"HOME": scratch, "RAY_TMPDIR": scratch, "HF_HUB_CACHE": HF_HUB_CACHE}
        with Server(log := folder / "log", port, sys.executable, "-c", START, port, env=own) as server:
            until(lambda: "second raylet" in log.read_text() or server.process.poll() is not None, 60)
            server.ready()
            raylet = psutil.Process(int(re.search(r"second raylet (\d+)", log.read_text())[1]))
            yield SimpleNamespace(
                settings=settings | {"RAY_ADDRESS": f"127.0.0.1:{port}"},
                kill_second=lambda: [each.kill() for each in [*raylet.children(), raylet]],
                said=lambda: [each.read_text() for each in folder.glob("ray/session_latest/logs/worker-*.err")],
            )
