"""The guard of the other tests sees Python's sockets. DuckDB, Arrow and torch can open their own."""

import re
import shutil

import pytest

pytestmark = [pytest.mark.integration, pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")]


def test_no_library_contacts_another_machine(new_study, tmp_path):
    shell, log = new_study.copy(tmp_path / "ws"), tmp_path / "calls"
    watched = ["--follow-forks", "--seccomp-bpf", "--trace=connect,sendto,sendmsg,sendmmsg", "--output", log]
    shell("strace", *watched, "sh", "-c", "dvc repro && speechgrade run")
    found = re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', log.read_text())
    # Prefect's server is on loopback. A name server may be too, but it asks others.
    assert {host for _, host in found} - {"::1"} == {"127.0.0.1"}
    assert "53" not in {port for port, _ in found}
