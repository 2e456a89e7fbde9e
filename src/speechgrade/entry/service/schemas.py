"""The service's requests and answers, as its OpenAPI spec shows them."""

from typing import Annotated

from fastapi import UploadFile
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from speechgrade.core.text import tidy

MAX_FILES = 200

Text = Annotated[str, Field(max_length=200), AfterValidator(tidy)]


class Routed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    study: Text = Field("", description="Needed where several studies are served.")
    aetiology: Text = Field("", description="Needed where the study has a model for each.")


class Recordings(Routed):
    files: list[UploadFile] = Field(min_length=1, max_length=MAX_FILES, description="One visit of one patient.")
    tasks: list[Text] = Field([], description="Each file's task, in order. By default its name, less the suffix.")
    keep: bool = Field(False, description="Whether to save the recordings in the workspace. It needs `patient`.")
    patient: Text = ""


class Patient(Routed):
    patient: Text = Field(min_length=1, description="CORPUS/SPEAKER where the manifest has a corpus column.")


class ModelVersion(BaseModel):
    name: str
    version: str
    lock: str
    study: str
    aetiology: str
    synthetic: bool = Field(description="If so, its grades mean nothing for a real patient.")


class ModelDetails(ModelVersion):
    labels: list[str] = Field(description="In order of severity.")
    tasks: list[str] = Field(description="With none, any recordings will do.")
    card: str


class Grade(BaseModel):
    label: str
    probabilities: dict[str, float]
    possible: list[str] = Field(description="The conformal set: the grades that cannot be ruled out.")
    refer: bool = Field(description="Whether those are too many for the grade to be used.")


class Answer(Grade):
    task_effects: dict[str, float] = Field(description="What the grade loses in probability if a task is made average.")
    warnings: list[str]
    visit: str | None = Field(description="The stored visit that was graded, or the name that an upload is kept under.")
    model: ModelVersion


class PastVisit(Grade):
    visit: str
    date: str | None
    clinical_label: str | None


class Course(BaseModel):
    visits: list[PastVisit] = Field(description="From first to last, all graded by the present model.")
    warnings: list[str]
    model: ModelVersion


class Health(BaseModel):
    status: str = Field(description="ok; degraded, if the registry is away or a model does not load; or no model.")
    registry: bool
    models: int


class Refusal(BaseModel):
    detail: str
    faults: list[str] = []
