import os
from pathlib import Path

import pytest
from helpers import random_model, save_encoder
from hypothesis import HealthCheck, settings

from speechgrade.entry.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The tests must never write to a user's own servers.
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("SPEECHGRADE_TEST_DATA")):
        pytest.skip("SPEECHGRADE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_encoder(random_model("hubert"), tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, outside any workspace. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
