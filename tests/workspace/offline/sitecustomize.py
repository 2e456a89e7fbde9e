"""Loaded by every process that the workspace tests start. Records and blocks any contact beyond this machine."""

import os
import sys
from pathlib import Path

LOCAL = (None, "", "localhost", "127.0.0.1", "::1")


def watch(event, details):
    if event == "socket.getaddrinfo":
        host = details[0]
    elif event == "socket.connect" and isinstance(details[1], tuple):
        host = details[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        with Path(os.environ["CONTACTS_LOG"]).open("a") as log:
            print(host, sys.orig_argv, file=log)
        raise OSError(f"the tests allow no contact with {host}")


sys.addaudithook(watch)
