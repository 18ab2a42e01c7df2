"""Deployments: names that point at a checkpoint."""

import math
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from pgengine.decisions.rule import Logging
from pgengine.spaces import Space
from pgengine_server.api import switching
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Cursor, Limit, Page, Resource
from pgengine_server.api.services import Services, UseServices
from pgengine_server.store import decisions, deployments

router = APIRouter(tags=["deployments"])


class DeploymentTrial(Resource):
    policy_id: str
    share: float


class _Version(Resource):
    version: int
    """Raised by every change."""
    policy_id: str
    trial: DeploymentTrial | None
    logging: Logging | None
    created_at: datetime


class Deployment(_Version):
    name: str
    previous: list[str]
    """The checkpoints that rollbacks go to, the next first."""
    keep_previous: int
    observation_space: Space | None
    """Null, as is the next, for a language model."""
    action_space: Space | None
    updated_at: datetime


class DeploymentChange(_Version):
    """A change, and how it left the deployment."""

    change: deployments.Change
    note: str | None


class DeploymentPage(Page[Deployment]):
    pass


class DeploymentChangePage(Page[DeploymentChange]):
    pass


_EXAMPLES = {
    "A job's best policy": {"name": "balancer", "policy": "job_…"},
    "A uniform policy that logs": {
        "name": "shop",
        "observation_space": {"type": "box", "shape": [3]},
        "action_space": {"type": "discrete", "n": 4},
        "logging": {"exploration": 0.1, "reward_wait_seconds": 900},
    },
}


@router.post("/v1/deployments", status_code=201, **takes(switching.DeploymentRequest, _EXAMPLES, 404, 409))
async def create_deployment(request: Request, response: Response, services: UseServices) -> Deployment:
    """From now on its name works wherever a policy's id does."""
    asked = await services.bodies.options(request, switching.DeploymentRequest)
    made = await run_in_threadpool(asked.create, services.db)
    services.targets.forget()
    response.headers["Location"] = f"/v1/deployments/{made.name}"
    return Deployment.model_validate(made)


@router.get("/v1/deployments")
def list_deployments(services: UseServices, limit: Limit = 100, cursor: Cursor = None) -> DeploymentPage:
    """Newest first."""
    return DeploymentPage.model_validate(deployments.page(services.db, limit=limit, cursor=cursor))


@router.get("/v1/deployments/{name}", responses=documented(404))
def get_deployment(name: str, services: UseServices) -> Deployment:
    return Deployment.model_validate(deployments.get(services.db, name))


@router.get("/v1/deployments/{name}/history", responses=documented(404))
def list_deployment_history(
    name: str, services: UseServices, limit: Limit = 100, cursor: Cursor = None
) -> DeploymentChangePage:
    """Newest first."""
    return DeploymentChangePage.model_validate(deployments.changes(services.db, name, limit=limit, cursor=cursor))


@router.patch(
    "/v1/deployments/{name}", **takes(switching.SettingsRequest, {"Log": {"logging": {"exploration": 0.1}}}, 404, 409)
)
async def configure_deployment(name: str, request: Request, services: UseServices) -> Deployment:
    """Start, change or stop logging, or keep another number of earlier policies."""
    return await _change(services, name, await services.bodies.options(request, switching.SettingsRequest))


@router.post(
    "/v1/deployments/{name}/promote", **takes(switching.PromoteRequest, {"A job's best": {"policy": "job_…"}}, 404, 409)
)
async def promote(name: str, request: Request, services: UseServices) -> Deployment:
    """Give all the traffic to this policy. Any trial ends."""
    return await _change(services, name, await services.bodies.options(request, switching.PromoteRequest))


@router.post(
    "/v1/deployments/{name}/rollback",
    **takes(switching.RollbackRequest, {"Once only": {"expected_version": 3}}, 404, 409, required=False),
)
async def roll_back(name: str, request: Request, services: UseServices) -> Deployment:
    """Undo the latest promotion. Any trial ends."""
    return await _change(services, name, await services.bodies.options(request, switching.RollbackRequest))


@router.put(
    "/v1/deployments/{name}/trial",
    **takes(switching.TrialRequest, {"A tenth": {"policy": "job_…", "share": 0.1}}, 404, 409),
)
async def start_trial(name: str, request: Request, services: UseServices) -> Deployment:
    """Give a share of the traffic to another policy, in place of any earlier trial."""
    return await _change(services, name, await services.bodies.options(request, switching.TrialRequest))


@router.delete("/v1/deployments/{name}/trial", responses=documented(404))
async def end_trial(name: str, services: UseServices) -> Deployment:
    return await _change(services, name, switching.EndTrial())


@router.delete("/v1/deployments/{name}", status_code=204, responses=documented(404, 409))
async def delete_deployment(
    name: str,
    services: UseServices,
    discard_log: Annotated[bool, Query(description="Needed if it has logged decisions.")] = False,
) -> None:
    """Its policies are unpinned. They stay, as do datasets that were made from its log."""
    if discard_log:  # mostly in small transactions, which hold up no other deployment
        number = (await run_in_threadpool(deployments.get, services.db, name)).number
        await run_in_threadpool(decisions.trim, services.db, number, math.inf)
    await run_in_threadpool(deployments.delete, services.db, name, discard_log=discard_log)
    services.targets.forget()


async def _change(services: Services, name: str, asked: switching.ChangeRequest) -> Deployment:
    details = asked.kind, asked.edit, asked.note, asked.expected_version
    changed = await run_in_threadpool(deployments.change, services.db, name, *details)
    services.targets.forget()
    return Deployment.model_validate(changed)
