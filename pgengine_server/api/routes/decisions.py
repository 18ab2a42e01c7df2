"""Logged decisions: their rewards, looking at them, and making a dataset of them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime, Field, StrictBool
from starlette.concurrency import run_in_threadpool

from pgengine.decisions import log
from pgengine.decisions.rule import Reward
from pgengine.errors import InvalidInput
from pgengine.spaces import Space
from pgengine.task import Spaces
from pgengine.validation import Model, validate
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Cursor, Limit, Page, Resource
from pgengine_server.api.routes.datasets import Dataset
from pgengine_server.api.services import Services, UseServices
from pgengine_server.api.serving.group_commit import MOST_ROWS
from pgengine_server.api.serving.threads import compute
from pgengine_server.store import Conflict, NotFound, checkpoints, datasets, decisions, deployments

router = APIRouter(tags=["deployments"], responses=documented(404))
_Key = Annotated[str, Field(max_length=200, description="Rewards with different keys add up; each key counts once.")]


class NewReward(Model):
    decision_id: str
    reward: Reward
    key: _Key = ""


class RewardsRequest(Model):
    """Either `decision_id` and `reward`, or `rewards`."""

    decision_id: str | None = None
    reward: Reward | None = None
    key: _Key = ""
    rewards: list[NewReward] | None = Field(default=None, max_length=MOST_ROWS)


class RewardsAnswer(Resource):
    """counted: in time. late: kept, but not counted. conflict: that key has another value. unknown: no such id."""

    status: decisions.Status | None = None
    """For one reward; conflict and unknown are 409 and 404 instead."""
    statuses: list[decisions.Status] | None = None


class GivenReward(Resource):
    key: str
    reward: float
    late: bool
    created_at: datetime


class Decision(Resource):
    id: str
    policy_id: str
    observation: Any = None
    """Null, as are the next three, if the deployment's spaces have changed since."""
    action: Any = None
    propensity: float | None = None
    action_mask: list[int] | None = None
    """Null if every action was allowed."""
    episode: str | None
    created_at: datetime
    deadline: datetime
    settled: bool
    """Whether the deadline has passed."""
    reward: float | None
    """The sum of those that came in time; with none, null until it is settled, and then the default."""
    rewards: list[GivenReward]

    @classmethod
    def of(cls, row: dict[str, Any], spaces: tuple[Space, Space] | None) -> Self:
        counted = [each["reward"] for each in row["rewards"] if not each["late"]]
        shown = {
            "created_at": row["time"],
            "reward": sum(counted) if counted else row["default_reward"] if row["settled"] else None,
            "rewards": [each | {"created_at": each["time"]} for each in row["rewards"]],
        }
        if spaces:
            observations, actions, (propensity,), (allowed,) = log.unpack(row["record"], *spaces)
            shown |= {"observation": spaces[0].dump(observations)[0], "action": spaces[1].dump(actions)[0]}
            shown |= {"propensity": propensity, "action_mask": None if allowed.all() else allowed.tolist()}
        return cls.model_validate(row | shown)


class DecisionPage(Page[Decision]):
    pass


class Tally(Resource):
    decisions: int
    settled: int
    rewarded: int
    """Settled, with a reward that came in time."""
    late: int
    """With a reward that came late."""
    mean_reward: float | None
    """Of the settled decisions."""


class PolicyTally(Tally):
    policy_id: str


class TimeTally(Tally):
    time: datetime


class LogSummary(Tally):
    policies: list[PolicyTally]
    curve: list[TimeTally]


class LogDatasetRequest(Model):
    name: str | None = Field(default=None, max_length=200)
    """By default the deployment's."""
    since: AwareDatetime | None = None
    """Only episodes that began then or later."""
    until: AwareDatetime | None = None
    """Only episodes that began before then."""
    late_rewards: StrictBool = False
    """Count late rewards too. Older decisions then had longer to earn them."""


_EXAMPLES = {
    "One": {"decision_id": "dec_…", "reward": 1},
    "A batch": {"rewards": [{"decision_id": "dec_…", "reward": 19.5, "key": "purchase"}]},
}


@router.post(
    "/v1/deployments/{name}/rewards", response_model=RewardsAnswer, **takes(RewardsRequest, _EXAMPLES, 404, 409)
)
async def give_rewards(name: str, request: Request, services: UseServices) -> Response:
    """They are on disk before the answer is sent. A repeat counts once, and gets the same answer."""
    deployment = (await services.targets.get(name)).deployment if checkpoints.is_deployment(name) else None
    if deployment is None:
        raise NotFound(f"there is no deployment {name[:100]!r}")
    body = await services.bodies.json(request)
    given, is_batch = await compute(len(body) < 2**14, _rewards, body)
    statuses = await services.rewards(deployment.number, given)
    if is_batch:
        return JSONResponse({"statuses": statuses})
    if statuses == ["unknown"]:
        raise decisions.missing(given[0].decision_id)
    if statuses == ["conflict"]:
        raise Conflict("the decision has another reward under this key; to add to it, give a new key")
    return JSONResponse({"status": statuses[0]})


def _rewards(body: bytes) -> tuple[list[decisions.NewReward], bool]:
    value = parse_json(body)
    batch = validate(RewardsRequest, value).rewards
    if batch is not None and len(value) > 1:
        raise InvalidInput.of("rewards", "give either rewards, or one decision_id with its reward")
    given = [validate(NewReward, value)] if batch is None else batch
    return [decisions.NewReward(each.decision_id, each.key, each.reward) for each in given], batch is not None


@router.get("/v1/deployments/{name}/decisions")
def list_decisions(name: str, services: UseServices, limit: Limit = 100, cursor: Cursor = None) -> DecisionPage:
    """Newest first."""
    deployment = deployments.get(services.db, name)
    page = decisions.page(services.db, deployment.number, limit=limit, cursor=cursor)
    return DecisionPage(data=_shown(deployment, page.data), next_cursor=page.next_cursor)


@router.get("/v1/deployments/{name}/decisions/{decision_id}")
def get_decision(name: str, decision_id: str, services: UseServices) -> Decision:
    deployment = deployments.get(services.db, name)
    return _shown(deployment, [decisions.get(services.db, deployment.number, decision_id)])[0]


def _shown(deployment: deployments.Deployment, rows: list[dict[str, Any]]) -> list[Decision]:
    spaces = _spaces(deployment) if any(row["spaces"] == deployment.spaces for row in rows) else None
    return [Decision.of(row, spaces if row["spaces"] == deployment.spaces else None) for row in rows]


def _spaces(deployment: deployments.Deployment) -> tuple[Space, Space]:
    spaces = Spaces.model_validate(deployment, from_attributes=True)
    return spaces.observation_space, spaces.action_space


@router.delete("/v1/deployments/{name}/decisions", status_code=204)
def delete_decisions(
    name: str, before: Annotated[AwareDatetime, Query(description="In RFC 3339.")], services: UseServices
) -> None:
    """Delete the settled episodes that began before then, with their rewards."""
    decisions.trim(services.db, deployments.get(services.db, name).number, before.timestamp())


@router.get("/v1/deployments/{name}/summary")
def summarise_log(
    name: str,
    services: UseServices,
    last: Annotated[int, Query(ge=1, le=10**6, description="How many of the newest decisions.")] = 100_000,
    points: Annotated[int, Query(ge=1, le=1000, description="The most in the curve.")] = 50,
) -> LogSummary:
    """Counts and mean rewards: in all, by policy and over time."""
    rows = decisions.summary(services.db, deployments.get(services.db, name).number, last, points)
    by_policy, curve = defaultdict(list), []
    for row in rows:
        by_policy[row.policy_id].append(row)
    for _, (*group,) in itertools.groupby(rows, lambda row: row.point):
        curve.append({"time": datetime.fromtimestamp(min(row.time for row in group), UTC), **_tally(group)})
    policies = [{"policy_id": policy_id, **_tally(group)} for policy_id, group in by_policy.items()]
    return LogSummary.model_validate({**_tally(rows), "policies": policies, "curve": curve})


def _tally(rows: Sequence[Any]) -> dict[str, Any]:
    counts = {name: sum(getattr(row, name) for row in rows) for name in ("decisions", "settled", "rewarded", "late")}
    return counts | {
        "mean_reward": sum(row.total or 0 for row in rows) / counts["settled"] if counts["settled"] else None
    }


@router.post(
    "/v1/deployments/{name}/datasets",
    status_code=201,
    **takes(LogDatasetRequest, {"A recent part": {"since": "2030-01-01T00:00:00Z"}}, 404, 409, required=False),
)
async def create_log_dataset(name: str, request: Request, response: Response, services: UseServices) -> Dataset:
    """A dataset of the settled decisions, to train on, estimate from or download."""
    asked = await services.bodies.options(request, LogDatasetRequest)
    async with services.dataset_work:
        stored = await run_in_threadpool(_store, services, name, asked)
    response.headers["Location"] = f"/v1/datasets/{stored.id}"
    return Dataset.of(stored)


def _store(services: Services, name: str, asked: LogDatasetRequest) -> datasets.Dataset:
    deployment, limit = deployments.get(services.db, name), services.settings.max_dataset_bytes
    since, until = (time.timestamp() if time else None for time in (asked.since, asked.until))
    records, outcomes, rows, masks = bytearray(), [], 0, 0
    numbers: dict[Any, int] = {}
    for page in decisions.settled(services.db, deployment, since, until, late_rewards=asked.late_rewards):
        ids, times, keys, began, rewards, packed = zip(*page, strict=True)
        names = (id_ if key is None else (key, start) for id_, key, start in zip(ids, keys, began, strict=True))
        episodes = [numbers.setdefault(episode, len(numbers)) for episode in names]
        outcomes.append(np.column_stack([times, episodes, rewards]))
        records += b"".join(packed)
        masks = masks or log.mask_columns(b"".join(packed), *_spaces(deployment))
        if len(records) + 8 * (4 + masks) * (rows := rows + len(page)) > limit:
            raise InvalidInput.of("since", f"the dataset would pass the limit of {limit} bytes; take a shorter time")
    if not rows:
        raise Conflict("no decision of that time has settled: each waits reward_wait_seconds after its episode ends")
    dataset = log.as_dataset(records, np.vstack(outcomes), *_spaces(deployment), deployment.log_id, name)
    return datasets.create(services.db, dataset.to_bytes(), dataset.info.model_dump(mode="json"), asked.name or name)
