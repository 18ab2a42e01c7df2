"""Policies: describing and downloading them."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from pgengine.networks.architecture import Architecture, Team
from pgengine.spaces import Space
from pgengine.text.info import LanguageNetwork, Sampling, is_text
from pgengine_server.api import files
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import PolicyName
from pgengine_server.api.routes.checkpoints import Checkpoint
from pgengine_server.api.services import UseServices
from pgengine_server.store import blobs, checkpoints

router = APIRouter(tags=["policies"], responses=documented(404, 409))


class Policy(Checkpoint):
    type: Literal["control"] = "control"
    name: str | None
    """The label of an uploaded file."""
    algorithm: str
    environment: str | None
    observation_space: Space
    action_space: Space
    network: Architecture | Team
    frames: int
    """How many of the latest observations it sees. Above 1, or with a recurrent network, queries pass `state`."""
    masked: bool
    """Whether it was trained with action masks, so that its queries must have them too."""
    deterministic: bool
    """Whether a query that does not say gets the greedy action."""


class TextPolicy(Checkpoint):
    type: Literal["text"]
    algorithm: str
    network: LanguageNetwork
    sampling: Sampling
    """As in training. A query that does not say gets these."""
    deterministic: bool
    """Whether a query that does not say gets the greedy text."""


@router.get("/v1/policies/{policy}")
def get_policy(policy: PolicyName, services: UseServices) -> Policy | TextPolicy:
    """The checkpoint, with the spaces that its queries and answers are in."""
    checkpoint = checkpoints.resolve(services.db, policy)
    return (TextPolicy if is_text(checkpoint.info) else Policy).model_validate(checkpoint.info | vars(checkpoint))


@router.get(
    "/v1/policies/{policy}/file",
    response_class=Response,
    responses={200: {"content": files.binary()}},
)
def download_policy(policy: PolicyName, services: UseServices) -> Response:
    """A safetensors file that `pgengine.load` opens."""
    checkpoint = checkpoints.resolve(services.db, policy)
    headers = files.attachment(f"{checkpoint.id}.safetensors") | {"Content-Length": str(checkpoint.size)}
    return StreamingResponse(blobs.stream(services.db, checkpoint.id), 200, headers, files.BYTES)
