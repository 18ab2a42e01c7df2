"""Watching a policy play, and reading a finite one state by state."""

from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from pgengine import episodes
from pgengine.analysis import table
from pgengine.envs.catalogue import EnvironmentSpec
from pgengine.episodes import PlayRequest
from pgengine.errors import InvalidInput
from pgengine.text.info import is_text
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import PolicyName
from pgengine_server.api.services import Services, UseServices
from pgengine_server.store import Database, checkpoints, jobs
from pgengine_server.store.checkpoints import Checkpoint

router = APIRouter(tags=["policies"], responses=documented(404, 409))


class Episode(episodes.Episode):
    policy_id: str


class PolicyTable(table.PolicyTable):
    policy_id: str


@router.post(
    "/v1/policies/{policy}/play",
    response_model=Episode,
    **takes(PlayRequest, {"The same each time": {"seed": 0, "max_steps": 200}}, required=False),
)
async def play_episode(policy: PolicyName, request: Request, services: UseServices) -> Response:
    """One episode, played on an inference worker: every step, and pictures if the environment draws any."""
    wanted = await services.bodies.options(request, PlayRequest)
    checkpoint, trained_in, _ = await run_in_threadpool(_origin, services.db, policy)
    if is_text(checkpoint.info):
        raise InvalidInput.of("policy", "it does not act in an environment")
    if not (environment := wanted.environment or trained_in):
        raise InvalidInput.of("environment", "required: this policy was not trained in a registered environment")
    return await _ask(services, checkpoint, wanted.model_copy(update={"environment": environment}))


@router.get("/v1/policies/{policy}/table", response_model=PolicyTable)
async def get_policy_table(policy: PolicyName, services: UseServices) -> Response | PolicyTable:
    """On a finite problem, the probabilities for each observation beside the best ones. Otherwise there are no rows."""
    checkpoint, environment, hp = await run_in_threadpool(_origin, services.db, policy)
    kinds = {checkpoint.info.get(space, {}).get("type") for space in ("observation_space", "action_space")}
    if not environment or kinds != {"discrete"}:
        name = environment.id if environment else None
        return PolicyTable(policy_id=checkpoint.id, environment=name, no_rows_reason=table.NOT_FINITE)
    objective = hp.get("objective", "discounted"), hp.get("gamma", 0.99)
    return await _ask(services, checkpoint, PlayRequest(environment=environment, render=False), objective=objective)


def _origin(db: Database, policy: str) -> tuple[Checkpoint, EnvironmentSpec | None, dict[str, Any]]:
    """The checkpoint, with the environment and the hyperparameters of its job."""
    checkpoint = checkpoints.resolve(db, policy)
    spec = jobs.whole_spec(db, jobs.get(db, checkpoint.job_id)) if checkpoint.job_id else {}
    environment = spec.get("environment") or {}
    registered = EnvironmentSpec.model_validate(environment) if environment.get("type") == "registered" else None
    return checkpoint, registered, spec.get("hyperparameters", {})


async def _ask(services: Services, checkpoint: Checkpoint, request: PlayRequest, **more: Any) -> Response:
    query = orjson.dumps({"request": orjson.Fragment(request.model_dump_json()), **more})
    answer = await services.workers.ask("play", checkpoint.id, query)
    return Response(orjson.dumps({"policy_id": checkpoint.id, **answer}), media_type="application/json")
