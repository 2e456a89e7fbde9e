"""The process that a flow's stages are forked from."""

import subprocess
import sys

WATCH = """
import threading, torch
asked = []
torch.cuda.is_available = torch.cuda.device_count = lambda: asked.append(None)
import speechgrade.entry.preload
print(len(asked), threading.active_count(), flush=True)
"""


def test_it_starts_no_thread_and_never_asks_for_cuda_which_a_fork_cannot_inherit():
    assert subprocess.run([sys.executable, "-c", WATCH], capture_output=True, text=True).stdout == "0 1\n"
