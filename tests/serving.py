"""Long-running commands, for the tests that talk to them."""

import re
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


class Running:
    """A command, from when it prints how to stop it."""

    def __init__(self, shell, *arguments):
        self.shell, self.arguments, self.output = shell, [str(each) for each in arguments], ""

    def __enter__(self):
        self.log = self.shell.root / f".speechgrade/{self.arguments[0]}.test.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["speechgrade", *self.arguments],
                cwd=self.shell.root,
                env=self.shell.environment,
                stdout=log,
                stderr=log,
            )
        until(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll() is not None)
        self.output = self.log.read_text()
        assert self.process.poll() is None, self.output
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)


class Service(Running):
    def __init__(self, shell, *options):
        super().__init__(shell, "serve", "--port", "0", *options)

    def __enter__(self):
        super().__enter__()
        self.url = re.search(r"http://[\d.:]+", self.output)[0]
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.get, self.post = self.client.get, self.client.post
        return self

    def __exit__(self, *details):
        self.client.close()
        super().__exit__(*details)
        assert "Traceback" not in self.log.read_text(), self.log.read_text()


class Server:
    """Another project's server on loopback, from when its port is open. It can be stopped and started again."""

    def __init__(self, log, port, *command, **options):
        self.log, self.port, self.command, self.options = log, port, [str(each) for each in command], options

    def __enter__(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, start_new_session=True, **self.options
            )
        return self

    def ready(self):
        def listening():
            assert self.process.poll() is None, self.log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        until(listening)

    def __exit__(self, *_):
        family = [psutil.Process(self.process.pid)] if self.process.poll() is None else []
        for process in family + [child for parent in family for child in parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
