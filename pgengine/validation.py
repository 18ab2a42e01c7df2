"""Validation whose errors name the field and, for a misspelling, the nearest name."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar, get_args

from annotated_types import GroupedMetadata, Interval
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from pgengine.errors import InvalidInput, Problem

M = TypeVar("M", bound=BaseModel)
_MOST_PROBLEMS = 20
SOURCELESS: Any = {"use_attribute_docstrings": False}
"""For generic and made classes. Searching in vain for the source of each would add seconds to every start."""


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


class Model(BaseModel):
    """Immutable; refuses unknown fields, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def __eq__(self, other: object) -> bool:
        # Pydantic's own would also compare cached properties, which may be arrays.
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in type(self).model_fields
        )


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells."""
    folded = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:200].lower(), folded, n=1)
    return folded[matches[0]] if matches else None


def validate(model: type[M], data: object) -> M:
    """`data` as a `model`, or InvalidInput."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        details = error.errors(include_url=False)[:_MOST_PROBLEMS]
        raise InvalidInput(*(_problem(model, detail) for detail in details)) from None


def _problem(model: type[BaseModel], detail: ErrorDetails) -> Problem:
    # A union's branch shows up in the location; our tags are written <like this> to tell them from fields.
    path = [str(part) for part in detail["loc"] if not (str(part).startswith("<") and str(part).endswith(">"))]
    field = ".".join(path)
    if detail["type"] == "extra_forbidden":
        return Problem(field, "unknown field", nearest(str(detail["loc"][-1]), _field_names(model, path[:-1])))
    if detail["type"] in ("model_type", "model_attributes_type"):
        return Problem(field, "expected an object")
    return Problem(field, detail["msg"].removeprefix("Value error, "))


def _field_names(annotation: Any, path: list[str]) -> Iterator[str]:
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        for member in get_args(annotation):
            yield from _field_names(member, path)
    elif not path:
        yield from annotation.model_fields
    elif path[0].isdigit():
        yield from _field_names(annotation, path[1:])
    elif path[0] in annotation.model_fields:
        yield from _field_names(annotation.model_fields[path[0]].annotation, path[1:])


def whole(low: int, high: int) -> Any:
    """Metadata for `Annotated[int, ...]`: a whole number from `low` to `high`."""
    return _Bounded(ge=low, le=high)


def real(**bounds: float) -> Any:
    """Metadata for `Annotated[float, ...]`, with any of `ge`, `gt`, `le` and `lt`."""
    return _Bounded(**bounds)


class _Bounded(GroupedMetadata):
    def __init__(self, **bounds: float) -> None:
        self.bounds = bounds

    def __iter__(self) -> Iterator[object]:
        yield from Interval(**self.bounds)
        yield BeforeValidator(_refuse_boolean)  # not strict mode, in which 1e5 is no whole number


Seed = Annotated[int, whole(0, 2**63 - 1)]
Steps = Annotated[int, whole(1, 10**15)]
