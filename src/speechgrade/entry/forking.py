"""Starts a flow's stages as copies of one process that has imported their libraries.

DVC would start a new Python for each, and importing the same libraries again would be a third of a retraining.
"""

import multiprocessing
import os
import signal
import sys
from multiprocessing import forkserver, resource_tracker

from speechgrade.entry import cli

# These run every time, and are quick without those libraries.
LIGHT = ("fingerprint", "scan", "split", "register")


class Forks:
    def __init__(self) -> None:
        self.warm = False

    def run(self, command: str, folder: str, environment: dict[str, str]) -> int | None:
        """A stage's exit status, or None where a shell should run the command. Elsewhere a fork is not safe."""
        match command.split():
            case ["speechgrade", "stage", stage, study] if sys.platform == "linux" and (
                self.warm or stage not in LIGHT
            ):
                self.prepare()
                self.warm = True
            case _:
                return None
        child = multiprocessing.get_context("forkserver").Process(
            target=_stage, args=(["stage", stage, study], folder, environment)
        )
        child.start()
        try:
            child.join()
        except KeyboardInterrupt:
            # It has had the signal too, and is tidying up.
            child.join()
            raise
        return child.exitcode

    @staticmethod
    def prepare() -> None:
        """The libraries are imported while the caller goes on."""
        if sys.platform != "linux":
            return
        resource_tracker.ensure_running()
        forkserver.set_forkserver_preload([f"{__package__}.preload"])
        # A child inherits the signals that are blocked. A Ctrl-C in the middle of an import would print a traceback.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            forkserver.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _stage(arguments: list[str], folder: str, environment: dict[str, str]) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    os.environ.update(environment)
    os.chdir(folder)
    try:
        sys.exit(cli.script(arguments))
    finally:
        if multiprocessing.active_children():
            from joblib.externals.loky import get_reusable_executor

            # A forked process would wait for these workers to tire of idling.
            get_reusable_executor(reuse=True).shutdown()


FORKS = Forks()
