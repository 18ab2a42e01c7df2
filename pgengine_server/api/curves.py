"""A job's learning curves."""

import csv
import io
from datetime import datetime
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Query, Response

from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Page, Resource
from pgengine_server.api.services import UseServices
from pgengine_server.store import curves

router = APIRouter(tags=["jobs"])


class CurvePoint(Resource):
    name: str
    step: int
    time: datetime
    value: float | None
    """Null where it was NaN or infinite."""


class CurvePage(Page[CurvePoint]):
    pass


@router.get(
    "/v1/jobs/{job_id}/curves",
    response_model=CurvePage,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}, **documented(404)},
)
def get_curves(
    job_id: str,
    services: UseServices,
    name: Annotated[list[str], Query(default_factory=list, max_length=100, description="Repeat for several curves.")],
    max_points: Annotated[int | None, Query(ge=1, description="Thin each curve, keeping its peaks.")] = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """The points of all curves, or of the named ones, by rising step."""
    points = curves.read(services.db, job_id, name, max_points)
    if format == "csv":
        return Response(as_csv(points), media_type="text/csv")
    page = {"data": [point._asdict() for point in points], "next_cursor": None}
    return Response(orjson.dumps(page, option=orjson.OPT_UTC_Z), media_type="application/json")


def as_csv(points: list[curves.CurvePoint]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(curves.CurvePoint._fields)
    for name, step, time, value in points:
        is_formula = name.startswith(("=", "+", "-", "@", "\t", "\r"))  # to a spreadsheet
        writer.writerow((f"'{name}" if is_formula else name, step, f"{time:%Y-%m-%dT%H:%M:%S.%fZ}", value))
    return text.getvalue()
