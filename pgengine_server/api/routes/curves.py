"""Jobs' learning curves."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from pgengine.errors import InvalidInput
from pgengine_server.api import curve_files, files
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Page, Resource
from pgengine_server.api.services import UseServices
from pgengine_server.store import curves
from pgengine_server.store.levels import LAST_STEP

router = APIRouter(tags=["jobs"], responses=documented(404))

Names = Annotated[list[str], Query(default_factory=list, max_length=100, description="Repeat for several curves.")]
MaxPoints = Annotated[int | None, Query(ge=1, description="Thin each curve, keeping its peaks and its ends.")]
Step = Annotated[int, Query(ge=0, le=LAST_STEP, description="Inclusive.")]
LastStep = Annotated[int | None, Query(ge=0, le=LAST_STEP, description="Inclusive.")]
Format = Literal["json", "csv", "tensorboard"]


class CurvePoint(Resource):
    name: str
    step: int
    time: datetime
    value: float | None
    """Null where it was NaN or infinite."""


class CurvePage(Page[CurvePoint]):
    last_event: int
    """Send it as `Last-Event-ID` to the job's events to follow on from here. The first points may come again."""


class JobsCurvePoint(CurvePoint):
    job_id: str


class JobsCurvePage(Page[JobsCurvePoint]):
    pass


class Curve(Resource):
    name: str
    points: int
    last_step: int
    last_value: float | None


class CurveList(Page[Curve]):
    pass


def _files(binary_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {"text/csv": {"schema": {"type": "string"}}, **files.binary(binary_type)}}}


@router.get("/v1/jobs/{job_id}/curves/names")
def list_curves(job_id: str, services: UseServices) -> CurveList:
    """The curves that the job has so far."""
    return CurveList.model_validate({"data": curves.listed(services.db, job_id)})


@router.get("/v1/jobs/{job_id}/curves", response_model=CurvePage, responses=_files(files.BYTES))
def get_curves(
    job_id: str,
    services: UseServices,
    name: Names,
    max_points: MaxPoints = None,
    min_step: Step = 0,
    max_step: LastStep = None,
    format: Format = "json",
) -> Response:
    """The points of all curves, or of the named ones, by rising step. `tensorboard` gives an event file."""
    reading = curves.reading(services.db, job_id, _selection(name, max_points, min_step, max_step))
    if format == "csv":
        return _download(curve_files.as_csv([reading], with_jobs=False), f"{reading.job_id}.csv", "text/csv")
    if format == "tensorboard":
        file_name = curve_files.event_file_name(reading)
        return _download(curve_files.as_event_file(reading), file_name, files.BYTES)
    rows = (point._asdict() for point in reading.points)
    return StreamingResponse(curve_files.as_json(rows, last_event=reading.last_event), media_type="application/json")


@router.get("/v1/curves", response_model=JobsCurvePage, responses=_files("application/zip"))
def get_curves_of_jobs(
    services: UseServices,
    job: Annotated[list[str], Query(min_length=1, max_length=100, description="A job's id; repeat for several.")],
    name: Names,
    max_points: MaxPoints = None,
    min_step: Step = 0,
    max_step: LastStep = None,
    format: Format = "json",
) -> Response:
    """Several jobs' points, job after job. `tensorboard` gives a zip archive with a folder for each."""
    selection = _selection(name, max_points, min_step, max_step)
    readings = [curves.reading(services.db, job_id, selection) for job_id in dict.fromkeys(job)]
    if format == "csv":
        return _download(curve_files.as_csv(readings, with_jobs=True), "curves.csv", "text/csv")
    if format == "tensorboard":
        return _download(curve_files.as_log_folders(readings), "tensorboard.zip", "application/zip")
    rows = ({"job_id": each.job_id, **point._asdict()} for each in readings for point in each.points)
    return StreamingResponse(curve_files.as_json(rows), media_type="application/json")


def _selection(names: list[str], max_points: int | None, min_step: int, max_step: int | None) -> curves.Selection:
    if max_step is not None and max_step < min_step:
        raise InvalidInput.of("max_step", "must not be below min_step")
    return curves.Selection(names, max_points, min_step, LAST_STEP if max_step is None else max_step)


def _download(pieces: Iterator[bytes], file_name: str, media_type: str) -> Response:
    return StreamingResponse(pieces, 200, files.attachment(file_name), media_type)
