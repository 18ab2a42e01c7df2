"""Text from language models, and what text jobs can use."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from pgengine.errors import InvalidInput
from pgengine.text import folder, spec
from pgengine.text.environment import TextEnvironment
from pgengine.text.info import is_text
from pgengine.text.query import Generation, TextQuery
from pgengine.validation import validate
from pgengine_server.api import files
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import PolicyName, Resource
from pgengine_server.api.services import UseServices
from pgengine_server.store import blobs, checkpoints

router = APIRouter(tags=["text"])
_EXAMPLES = {
    "One prompt": {"prompt": "The film was"},
    "Several, sampled": {"prompts": ["The film was", "I think"], "temperature": 0.8, "max_new_tokens": 20, "seed": 1},
}


class TextCatalogue(Resource):
    available: bool
    """Whether the `text` extra is installed."""
    models: list[str]
    """The language models and classifiers that the operator allows. The built-in model needs no entry."""
    algorithms: list[str]
    environment: dict[str, Any]
    """The JSON Schema of a text environment."""


class _Answered(Resource):
    deterministic: bool
    policy_id: str


class Generated(_Answered, Generation):
    """For one `prompt`."""


class Generations(_Answered):
    """For `prompts`."""

    generations: list[Generation]


@router.get("/v1/text")
def get_text_catalogue(services: UseServices) -> TextCatalogue:
    """What text jobs can use."""
    return TextCatalogue(
        available=spec.is_installed(),
        models=list(services.settings.text_models),
        algorithms=list(spec.REQUESTS),
        environment=TextEnvironment.model_json_schema(),
    )


@router.post("/v1/policies/{policy}/generate", **takes(TextQuery, _EXAMPLES, 404, 409))
async def generate(policy: PolicyName, request: Request, services: UseServices) -> Generated | Generations:
    """Text for one prompt or several, with each token's log-probability. An inference worker writes it."""
    body = await services.bodies.json(request, short=True)
    query = await run_in_threadpool(lambda: validate(TextQuery, parse_json(body)))
    checkpoint = _language_model((await services.targets.get(policy)).pick(query.seed))
    answer = await services.workers.ask("generate", checkpoint.id, body)
    return (Generations if query.prompts else Generated).model_validate(answer | {"policy_id": checkpoint.id})


@router.get(
    "/v1/policies/{policy}/model",
    response_class=Response,
    responses={
        200: {"content": files.binary("application/zip")},
        **documented(404, 409),
    },
)
def download_model(policy: PolicyName, services: UseServices) -> Response:
    """A language model as a zip of the folder that `from_pretrained` opens: its weights or adapter, and tokenizer."""
    checkpoint = _language_model(checkpoints.resolve(services.db, policy))
    headers = files.attachment(f"{checkpoint.id}.zip")
    return StreamingResponse(folder.zipped(blobs.stream(services.db, checkpoint.id)), 200, headers, "application/zip")


def _language_model(checkpoint: checkpoints.Checkpoint) -> checkpoints.Checkpoint:
    if not is_text(checkpoint.info):
        raise InvalidInput.of("policy", "is not a language model; ask it with /act, and download it from /file")
    return checkpoint
