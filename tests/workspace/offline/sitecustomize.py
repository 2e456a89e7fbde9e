"""Loaded by every process that the workspace tests start. Records and blocks any contact beyond this machine."""

import atexit
import itertools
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


# For the tests of faults. WRITES_LOG gets a line for each write of a stage or a flow.
# KILL_AT is "STAGE WRITE SECONDS": its whole process group is killed that long after that write.
WRITES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "sqlite3.connect")
STAGE = sys.orig_argv[3] if sys.orig_argv[2:3] == ["stage"] else "".join(sys.orig_argv[2:3])
TARGET, *WHEN = os.environ.get("KILL_AT", "-").split()
writes = itertools.count(1)


def kill():
    os.system(f"(sleep {WHEN[1]}; kill -9 -{os.getpgrp()}) &")


def count(event, details):
    if event in WRITES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
        if STAGE != TARGET:
            os.write(LOG, f"{STAGE}\n".encode())
        elif next(writes) == int(WHEN[0]):
            kill()


if STAGE == TARGET:
    sys.addaudithook(count)
    atexit.register(lambda: next(writes) <= int(WHEN[0]) and kill())
elif "WRITES_LOG" in os.environ:
    LOG = os.open(os.environ["WRITES_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    sys.addaudithook(count)
