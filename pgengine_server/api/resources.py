"""The bases of what the API returns."""

from typing import Annotated, Generic, TypeVar

from fastapi import Header, Path, Query
from pydantic import BaseModel, ConfigDict, Field

from pgengine.validation import SOURCELESS

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items in the page.")]
Cursor = Annotated[str | None, Query(description="The `next_cursor` of the page before.")]
IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", min_length=1, max_length=255, description="Repeats give the first one again."),
]
PolicyName = Annotated[
    str, Path(description="A checkpoint's id, a job's for its best checkpoint so far, or a deployment's name.")
]


class Resource(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Page(Resource, Generic[T]):
    model_config = SOURCELESS

    data: list[T]
    next_cursor: str | None = Field(default=None, description="Null on the last page.")
