"""What FastAPI cannot work out for the OpenAPI description, since routes read their own bodies."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from pgengine.analysis.spec import AnalysisRequest
from pgengine.datasets.recording import RecordRequest
from pgengine.decisions.estimate import EstimateRequest
from pgengine.spec import REQUESTS
from pgengine.text.spec import HYPERPARAMETERS as FOR_TEXT
from pgengine_server.api.problems import ProblemDetails, documented

JOB_REQUEST = "JobRequest"
_REF = "#/components/schemas/{model}"
_OTHER_KINDS: dict[str, type[BaseModel]] = {
    "record": RecordRequest,
    "gradient_analysis": AnalysisRequest,
    "estimate": EstimateRequest,
}
_MODELS: list[type[BaseModel]] = [ProblemDetails, *REQUESTS.values(), *FOR_TEXT.values(), *_OTHER_KINDS.values()]


def takes(
    model: type[BaseModel] | str, examples: dict[str, Any], *errors: int, required: bool = True
) -> dict[str, Any]:
    """The options of a route that reads this JSON body, and may answer with these errors besides those of any body."""
    return {"responses": documented(*errors, 413, 415), "openapi_extra": json_body(model, examples, required=required)}


def json_body(model: type[BaseModel] | str, examples: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    if not isinstance(model, str):
        _MODELS.append(model)
    content = {"schema": _ref(model), "examples": {summary: {"value": value} for summary, value in examples.items()}}
    return {"requestBody": {"required": required, "content": {"application/json": content}}}


def complete(description: dict[str, Any]) -> dict[str, Any]:
    _, found = models_json_schema([(model, "validation") for model in _MODELS], ref_template=_REF)
    schemas = found["$defs"] | description["components"]["schemas"]
    for name, schema in found["$defs"].items():
        same = schema.get("properties", {}).keys() == schemas[name].get("properties", {}).keys()
        assert same, f"a request and an answer are both named {name}"
    schemas["TrainRequest"] = _union("algorithm", REQUESTS)
    schemas[JOB_REQUEST] = _union("kind", {"train": "TrainRequest", **_OTHER_KINDS})
    for request in (*REQUESTS.values(), *_OTHER_KINDS.values()):
        fields = schemas[request.__name__]["properties"]
        if "environment" in fields:
            fields["environment"] = {"oneOf": [{"type": "string"}, fields["environment"]]}
    for name, model in REQUESTS.items():
        fields = schemas[model.__name__]["properties"]
        choices = [fields["hyperparameters"]]
        if name in FOR_TEXT:
            choices.append(_ref(FOR_TEXT[name]))
            fields["hyperparameters"] = {"anyOf": choices}
        named = [schemas[choice["$ref"].rpartition("/")[2]] for choice in choices]
        for field in (field for schema in named for field in schema["properties"].values()):
            # A generated client sends every default that it is told of, which would override the presets.
            if "default" in field:
                default = json.dumps(field.pop("default"))
                field["description"] = f"{field.get('description', '')} By default the preset's, else {default}."
    components = {"schemas": schemas, "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}}}
    return description | {"components": components, "security": [{"apiKey": []}, {}]}


def _union(field: str, models: Mapping[str, type[BaseModel] | str]) -> dict[str, Any]:
    mapping = {name: _ref(model)["$ref"] for name, model in models.items()}
    return {"oneOf": list(map(_ref, models.values())), "discriminator": {"propertyName": field, "mapping": mapping}}


def _ref(model: type[BaseModel] | str) -> dict[str, str]:
    return {"$ref": _REF.format(model=model if isinstance(model, str) else model.__name__)}
