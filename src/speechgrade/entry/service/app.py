"""The service's routes, errors and metrics."""

import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Form, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from speechgrade import __version__
from speechgrade.core.errors import BusyError, DataError, ManifestError, SpeechgradeError, UnknownError
from speechgrade.core.files import Record
from speechgrade.entry.service import schemas
from speechgrade.entry.service.answers import Answers, describe
from speechgrade.entry.service.guards import Guards
from speechgrade.entry.service.hosting import Host

STATIC = Path(__file__).with_name("static")
STATUSES = ((BusyError, 503), (UnknownError, 404), (DataError, 422), (SpeechgradeError, 500))
REFUSALS: dict[int | str, dict[str, Any]] = {status: {"model": schemas.Refusal} for status in (404, 413, 422, 503)}


def create_app(host: Host, token: str) -> FastAPI:
    about = "Grades clinical speech. A grade is an adjunct to a clinician's judgement, not a diagnosis."
    # FastAPI's own pages load their scripts from a CDN.
    app = FastAPI(title="speechgrade", version=__version__, description=about, docs_url=None, redoc_url=None)
    answers, registry = Answers(host), CollectorRegistry()
    grading: Record = {"responses": REFUSALS, "dependencies": [Security(HTTPBearer(auto_error=False))]}
    ProcessCollector(registry=registry)
    seconds = Histogram("speechgrade_request_seconds", "Time to answer", ["route", "status"], registry=registry)
    grades = Counter("speechgrade_grades", "Grades given", ["model", "version", "label", "refer"], registry=registry)
    versions = Gauge("speechgrade_model_version", "The version that is served", ["model"], registry=registry)
    Gauge("speechgrade_registry_up", "Whether the registry answers", registry=registry).set_function(
        lambda: "" not in host.problems
    )

    def counted(answer: Record) -> Record:
        grades.labels(
            answer["model"]["name"], answer["model"]["version"], answer["label"], str(answer["refer"]).lower()
        ).inc()
        return answer

    @app.post("/grade", response_model=schemas.Answer, **grading)
    def grade_recordings(request: Annotated[schemas.Recordings, Form(media_type="multipart/form-data")]) -> Record:
        """Grade one visit from its audio. Nothing is kept unless `keep` says so."""
        return counted(answers.recordings(request))

    @app.post("/grade/patient", response_model=schemas.Answer, **grading)
    def grade_patient(request: schemas.Patient) -> Record:
        """Grade a patient's latest complete visit, from the online store."""
        return counted(answers.patient(request))

    @app.post("/course", response_model=schemas.Course, **grading)
    def course(request: schemas.Patient) -> Record:
        """Grade each of a patient's visits, in the study's manifest and among the kept uploads."""
        return answers.course(request)

    @app.get("/models", response_model=list[schemas.ModelDetails], dependencies=grading["dependencies"])
    async def models() -> list[Record]:
        return [describe(served) for served in host.served.values()]

    @app.get("/health", responses={503: {"model": schemas.Health}})
    async def health(response: Response) -> schemas.Health:
        """200 while it can grade."""
        response.status_code = 200 if host.served else 503
        status = "no model" if not host.served else "degraded" if host.problems else "ok"
        return schemas.Health(status=status, registry="" not in host.problems, models=len(host.served))

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        versions.clear()
        for name, served in host.served.items():
            versions.labels(name).set(int(served.entry.version or 0))
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_exception_handler(SpeechgradeError, _refused)
    app.add_exception_handler(RequestValidationError, _refused)
    app.add_middleware(Guards, token=token)

    @app.middleware("http")
    async def timed(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        started, response = time.perf_counter(), await answer(request)
        route = request.url.path if request.url.path in ("/grade", "/grade/patient", "/course") else "other"
        seconds.labels(route, response.status_code).observe(time.perf_counter() - started)
        return response

    return app


def _refused(_: Request, error: Exception) -> Response:
    """One shape for every refusal. It never echoes a file's content."""
    status = next((status for kind, status in STATUSES if isinstance(error, kind)), 422)
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, each['loc'][1:])) or 'The body'}: {each['msg']}." for each in error.errors()]
    else:
        faults = [fault.message for fault in error.faults] if isinstance(error, ManifestError) else []
    detail = " ".join(["Nothing was graded.", *faults]) if faults else str(error)
    return JSONResponse({"detail": detail, "faults": faults}, status, {"Retry-After": "2"} if status == 503 else None)
