"""The service, as its clients and a clinician's browser meet it."""

import http.client
import io
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest
import soundfile
from helpers import TASKS, read_rows
from serving import Service, until

from speechgrade.entry.service.guards import MAX_BYTES, MAX_PENDING


def files(clinic, speaker="PLANTED100"):
    return [
        ("files", (f"{task}.wav", (clinic / f"audio/{speaker}/{n}.wav").read_bytes())) for n, task in enumerate(TASKS)
    ]


def sound(samples, rate=16000):
    soundfile.write(file := io.BytesIO(), samples, rate, format="FLAC")
    return file.getvalue()


def started(service, length):
    """A request whose body has not been sent."""
    connection = http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=30)
    connection.request(
        "POST", "/grade", headers={"Content-Length": str(length), "Content-Type": "multipart/form-data; boundary=x"}
    )
    return connection


def test_grades_refusals_and_guards(copy, clinic):
    expected = copy.predict(clinic / "new.csv")[0]
    with Service(copy) as service:
        before = sorted(copy.root.rglob("*.wav"))
        answer = service.post("/grade", files=files(clinic)[::-1]).json()
        for key in ("label", "probabilities", "possible", "refer", "task_effects"):
            assert answer[key] == pytest.approx(expected[key])
        assert (answer["model"]["version"], list(answer["task_effects"])) == ("1", TASKS)
        assert sorted(copy.root.rglob("*.wav")) == before
        stored, heard = (
            service.post("/grade/patient", json={"patient": "PLANTED004"}).json(),
            service.post("/grade", files=files(clinic, "PLANTED004")).json(),
        )
        assert stored["probabilities"] == pytest.approx(heard["probabilities"], abs=1e-6)
        clipped = ("files", ("pa.flac", sound(np.sin(np.arange(8000) / 5).clip(-0.5, 0.5))))
        assert "pa.flac is clipped" in " ".join(
            service.post("/grade", files=[clipped, files(clinic)[1]]).json()["warnings"]
        )

        pa, other = files(clinic)
        long = ("files", ("pa.flac", sound(np.tile([0.1] * 400 + [-0.1] * 400, 3100), 8000)))
        for status, text, request in (
            (422, "Task 兔子 is missing", {"files": [pa]}),
            (
                422,
                "'paa' is not a task. Did you mean 'pa'",
                {"files": [pa, other], "data": {"tasks": ["paa", TASKS[1]]}},
            ),
            (422, "2 files and 1 task", {"files": [pa, other], "data": {"tasks": ["pa"]}}),
            (422, "pa.wav cannot be decoded", {"files": [("files", ("../../pa.wav", b"text")), other]}),
            (422, "pa.flac is silent", {"files": [("files", ("pa.flac", sound(np.zeros(8000)))), other]}),
            (422, "over the limit of 10 minutes", {"files": [long, long, other]}),
            (422, "files.0", {"data": {"files": str(clinic / "audio/PLANTED100/0.wav")}}),
            (422, "path: Extra inputs", {"files": [pa, other], "data": {"path": "new.csv"}}),
            (422, "name the patient", {"files": [pa, other], "data": {"keep": "true"}}),
            (404, "no study 'other'", {"files": [pa, other], "data": {"study": "other"}}),
            (403, "only this machine's", {"files": [pa, other], "headers": {"Origin": "https://example.org"}}),
            (403, "only this machine's", {"files": [pa, other], "headers": {"Host": "example.org"}}),
            (403, "only this machine's", {"files": [pa, other], "headers": {"Sec-Fetch-Site": "same-site"}}),
        ):
            response = service.post("/grade", **request)
            assert (response.status_code, text in response.json()["detail"]) == (status, True), response.text
        assert [
            service.post("/grade/patient", json={"patient": name}).status_code for name in ("nobody", "PLANTED036")
        ] == [404, 404]
        with closing(started(service, MAX_BYTES + 1)) as connection:
            assert connection.getresponse().status == 413
        start = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
        endless = iter([start, *[bytes(1 << 20)] * 101])
        assert (
            service.post(
                "/grade", content=endless, headers={"Content-Type": "multipart/form-data; boundary=x"}
            ).status_code
            == 413
        )

        waiting = [started(service, 10) for _ in range(2 * MAX_PENDING)]
        assert waiting[-1].getresponse().status == service.post("/grade", files=[pa, other]).status_code == 503
        assert service.get("/health").json() == {"status": "ok", "registry": True, "models": 1}
        for connection in waiting:
            connection.close()
        until(lambda: service.post("/grade", files=[pa, other]).status_code == 200)

        kept = service.post("/grade", files=[pa, other], data={"keep": "true", "patient": "PLANTED004"}).json()["visit"]
        service.post("/grade", files=[pa, other], data={"keep": "true", "patient": "=../1"})
        rows = read_rows(copy.root / "uploads/study/manifest.csv")
        assert [row["speaker"] for row in rows] == ["PLANTED004"] * 2 + ["'=../1"] * 2
        assert (copy.root / "uploads/study" / rows[0]["path"]).read_bytes() == pa[1][1]
        course = service.post("/course", json={"patient": "PLANTED004"}).json()["visits"]
        assert [(each["visit"], each["clinical_label"]) for each in course] == [("", "reduced"), (kept, None)]
        assert course[1]["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-6)
        assert copy("git", "status", "--short").stdout == ""

        assert "It is not a diagnosis" in service.get("/models").json()[0]["card"]
        assert 'speechgrade_model_version{model="study"} 1.0' in (metrics := service.get("/metrics").text)
        assert ('route="/grade",status="503"' in metrics, "PLANTED" in metrics) == (True, False)
        assert {"/grade", "/grade/patient", "/course", "/health"} <= service.get("/openapi.json").json()["paths"].keys()
    assert "SPEECHGRADE_TOKEN" in copy("speechgrade", "serve", "--host", "0.0.0.0", status=2).stderr


@pytest.mark.integration
def test_it_follows_an_override_and_a_rollback_and_outlives_its_registry(copy, clinic):
    # The tasks change places too, so each version needs its own patients online.
    copy.edit("pipelines/study.yaml", "[pa, 兔子]", "[兔子, pa]")
    copy.edit("registry/policy.yaml", "min_patients_per_label: 8", "min_patients_per_label: 80")
    copy.at(copy.root, SPEECHGRADE_LOOK="no")("dvc", "repro")
    assert (len(copy.looks()), copy.read("reports/study/metrics.json")["held_out"]) == (1, None)
    assert "not enough evidence" in copy("speechgrade", "promote", status=1).stdout
    assert "none to go back to" in copy("speechgrade", "rollback", status=1).stderr
    token = "a" * 16
    with Service(copy.at(copy.root, SPEECHGRADE_TOKEN=token)) as service, ThreadPoolExecutor() as pool:
        assert [service.get(path).status_code for path in ("/", "/health", "/models", "/metrics")] == [
            200,
            200,
            401,
            401,
        ]
        service.client.headers["Authorization"], answers, stop = f"Bearer {token}", [], []

        def ask():
            while not stop:
                for response in (
                    service.post("/grade", files=files(clinic)),
                    service.post("/grade/patient", json={"patient": "PLANTED004"}),
                ):
                    assert response.status_code == 200, response.text
                    answers.append((response.json()["model"]["version"], response.json()["label"]))
                time.sleep(0.1)

        asking = pool.submit(ask)
        try:
            for command, version in (
                (["promote", "--override", "A <b>trial</b>"], "2"),
                (["rollback", "--reason", "Over"], "1"),
            ):
                copy("speechgrade", *command)
                until(lambda version=version: asking.done() or answers[-1][0] == version)
            (copy.root / ".speechgrade/mlflow/mlflow.db").write_bytes(b"broken" * 1000)
            until(lambda: service.get("/health").json() == {"status": "degraded", "registry": False, "models": 1})
            asked = len(answers)
            until(lambda: asking.done() or len(answers) > asked + 1)
        finally:
            stop.append(True)
        asking.result()
    assert set(answers) == {("1", "reduced"), ("2", "reduced")}
    champion, challenger = json.loads(copy("speechgrade", "status", "--json").stdout)
    assert [each["outcome"] for each in champion["decisions"] + challenger["decisions"]] == [
        "promoted",
        "rolled back",
        "not enough evidence",
        "overridden",
    ]
    assert (champion["looks"], challenger["looks"]) == (1, 0)
    assert "Reason given: A <b>trial</b>" in " ".join(challenger["card"].split())

    from speechgrade.core.workspace import Workspace
    from speechgrade.stages.promote import decide

    def failed(**options):
        return {gate["name"] for gate in decide(model, **options)["gates"] if not gate["passed"]}

    (model,) = Workspace(copy.root).models(None)
    copy.edit("registry/policy.yaml", "min_patients_per_label: 80", "min_patients_per_label: 8")
    assert failed() == {"rolled_back"}
    model.study.visits.unlink()
    (model.result.model / "average.safetensors").unlink()
    assert (failed(asked=True, override="Anyway"), model.champion()["lock"]) == ({"checks", "lock"}, champion["lock"])


@pytest.mark.integration
def test_the_page_in_a_browser(copy, clinic, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    microphone = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with Service(copy.at(copy.root, SPEECHGRADE_TOKEN="a" * 16)) as service, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=quiet + microphone).new_page()
        errors, asked = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(service.url)
        page.get_by_label("Access token").fill("a" * 16)
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#progress")).to_have_text("0 of 2 tasks")
        (_, (_, pa)), (_, (_, other)) = files(clinic)
        given = {"P100_PA.wav": pa, "<img src=x>.wav": other}
        page.set_input_files(
            "#files", [{"name": name, "mimeType": "audio/wav", "buffer": each} for name, each in given.items()]
        )
        expect(page.locator("#grade")).to_be_disabled()
        page.get_by_label("Task of <img src=x>.wav").select_option(TASKS[1])
        page.get_by_label("Play P100_PA.wav").click()
        page.get_by_label("Patient id").fill("PLANTED003")
        page.locator("#grade").click()
        expect(page.locator("#label")).to_contain_text("reduced")
        expect(page.locator("#effects .bar")).to_have_count(2)
        expect(page.locator("#course td:nth-child(2)")).to_have_text(["normal", "reduced"])
        page.emulate_media(media="print")
        assert (page.locator("#result").is_visible(), page.locator("#takes").is_visible()) == (True, False)
        page.emulate_media(media="screen")

        page.get_by_label("Record pa").click()
        expect(page.locator("#result")).to_be_hidden()
        page.get_by_label("Stop pa").wait_for()
        page.wait_for_timeout(1500)
        page.get_by_label("Stop pa").click()
        page.get_by_label("Keep these recordings").check()
        page.locator("#grade").click()
        expect(page.locator("#who")).to_contain_text("PLANTED003, visit 20")
        row = next(row for row in read_rows(copy.root / "uploads/study/manifest.csv") if row["task"] == "pa")
        assert 0.5 < soundfile.info(copy.root / "uploads/study" / row["path"]).duration < 10

        page.get_by_label("Patient id").fill("nobody")
        page.locator("#stored").click()
        expect(page.locator("#error")).to_contain_text("no complete visit of nobody")
        expect(page.locator("#result")).to_be_hidden()
    assert not errors
    assert all(url.removeprefix("blob:").startswith(service.url) for url in asked)


@pytest.mark.integration
def test_mlflows_own_server_grades_with_the_same_model(study, clinic):
    import base64
    import signal
    import subprocess

    from serving import free_port

    from speechgrade.core.privacy import QUIET

    port, (folder,) = free_port(), study.root.glob(".speechgrade/mlflow/artifacts/study/models/*/artifacts")
    command = ["mlflow", "models", "serve", "-m", str(folder), "--env-manager", "local", "--port", str(port)]
    rows = [
        {"speaker": "P", "task": task, "audio": base64.b64encode(file[1][1]).decode()}
        for task, file in zip(TASKS, files(clinic), strict=True)
    ]
    with subprocess.Popen(command, env=study.environment | QUIET, start_new_session=True) as server:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=9), timeout=60, trust_env=False) as client:
                found = client.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": rows}).json()
        finally:
            os.killpg(server.pid, signal.SIGTERM)
    assert found["predictions"][0]["probability_reduced"] == pytest.approx(
        study.predict(clinic / "new.csv")[0]["probabilities"]["reduced"]
    )
