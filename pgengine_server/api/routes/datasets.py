"""Datasets: uploading, listing, downloading and deleting them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from pgengine.datasets import dataset, prompts, reading, writing
from pgengine.datasets.columns import ReadOptions
from pgengine.errors import InvalidInput
from pgengine.validation import Model, validate
from pgengine_server.api import files
from pgengine_server.api.bodies import DATASET_GROWTH
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Cursor, Limit, Page
from pgengine_server.api.services import Services, UseServices
from pgengine_server.store import datasets

router = APIRouter(tags=["datasets"])
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
_EXAMPLES = {
    "csv": "obs_0,obs_1,action\n0.1,-0.4,1\n0.2,0.3,0\n",
    "jsonl": '{"observation": [0.1, -0.4], "action": 1}\n{"observation": [0.2, 0.3], "action": 0}\n',
}
_FILE = {_MEDIA_TYPES[name]: {"schema": {"type": "string"}, "example": text} for name, text in _EXAMPLES.items()}
_Columns = Annotated[str | None, Query(description="The columns that hold it, in order, separated by commas.")]
_Space = Annotated[str | None, Query(description="`discrete`, `continuous` or a space as JSON; by default inferred.")]


class _Stored(Model, extra="ignore"):
    id: str
    name: str | None
    job_id: str | None
    """The job that recorded it."""
    size: int
    """As stored, in bytes."""
    created_at: datetime


class Dataset(_Stored, dataset.DatasetInfo, extra="ignore"):
    type: Literal["demonstrations"] = "demonstrations"

    @staticmethod
    def of(stored: datasets.Dataset) -> "Dataset":
        return Dataset.model_validate(stored.info | vars(stored))


class Prompts(_Stored, prompts.PromptsInfo, extra="ignore"):
    pass


def _shown(stored: datasets.Dataset) -> Dataset | Prompts:
    is_text = stored.info.get("type") == "prompts"
    return Prompts.model_validate(stored.info | vars(stored)) if is_text else Dataset.of(stored)


class DatasetPage(Page[Dataset | Prompts]):
    pass


@router.post(
    "/v1/datasets",
    status_code=201,
    responses=documented(413, 415),
    openapi_extra={"requestBody": {"required": True, "content": _FILE}},
)
async def create_dataset(
    request: Request,
    response: Response,
    services: UseServices,
    name: Annotated[str | None, Query(max_length=200, description="A label for people.")] = None,
    observation: _Columns = None,
    action: _Columns = None,
    prompt: Annotated[str | None, Query(description="For text: the prompts' column, if not named so.")] = None,
    reference: Annotated[str | None, Query(description="For text: the references' column, if not named so.")] = None,
    observation_space: _Space = None,
    action_space: _Space = None,
    decimal: Annotated[str | None, Query(description="`.` or `,`, where the numbers leave it open.")] = None,
    encoding: Annotated[str | None, Query(description="Such as cp1252; by default UTF-8, -16 or -32.")] = None,
) -> Dataset | Prompts:
    """Upload demonstrations or prompts: the body is CSV or JSON Lines, as `curl --data-binary @FILE` sends it."""
    given: dict[str, Any] = {"observation": observation, "action": action, "decimal": decimal, "encoding": encoding}
    given |= {"prompt": prompt, "reference": reference}
    for field, space in (("observation_space", observation_space), ("action_space", action_space)):
        try:
            given[field] = parse_json(space.encode()) if space and space.startswith("{") else space
        except InvalidInput:
            raise InvalidInput.of(field, "not valid JSON") from None
    options = validate(ReadOptions, {field: value for field, value in given.items() if value is not None})
    body = await services.bodies.file(request, services.settings.max_dataset_bytes, DATASET_GROWTH)
    async with services.dataset_work:
        stored = await run_in_threadpool(_store, services, body, options, name)
    response.headers["Location"] = f"/v1/datasets/{stored.id}"
    return _shown(stored)


def _store(services: Services, body: bytes, options: ReadOptions, name: str | None) -> datasets.Dataset:
    rows = reading.read(body, options, services.settings.max_dataset_bytes)
    return datasets.create(services.db, rows.to_bytes(), rows.info.model_dump(mode="json"), name)


@router.get("/v1/datasets")
def list_datasets(services: UseServices, limit: Limit = 100, cursor: Cursor = None) -> DatasetPage:
    """Newest first."""
    page = datasets.page(services.db, limit=limit, cursor=cursor)
    return DatasetPage(data=[_shown(each) for each in page.data], next_cursor=page.next_cursor)


@router.get("/v1/datasets/{dataset_id}", responses=documented(404))
def get_dataset(dataset_id: str, services: UseServices) -> Dataset | Prompts:
    """Its spaces, and how the file's columns were read."""
    return _shown(datasets.get(services.db, dataset_id))


@router.get(
    "/v1/datasets/{dataset_id}/file",
    response_class=StreamingResponse,
    responses={200: {"content": _FILE}, **documented(404)},
)
def download_dataset(dataset_id: str, services: UseServices, format: writing.Format = "csv") -> Response:
    """A file that uploads again to the same rows."""
    chunks = writing.write(reading.from_bytes(datasets.listed_file(services.db, dataset_id)), format)
    headers = files.attachment(f"{dataset_id}.{format}")
    return StreamingResponse(chunks, headers=headers, media_type=_MEDIA_TYPES[format])


@router.delete("/v1/datasets/{dataset_id}", status_code=204, responses=documented(404))
def delete_dataset(dataset_id: str, services: UseServices) -> None:
    """Jobs that learn from it go on, and can be resumed: its rows are kept until they are deleted too."""
    datasets.delete(services.db, dataset_id)
