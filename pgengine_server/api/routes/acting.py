"""Action queries."""

from typing import NotRequired

import orjson
from fastapi import APIRouter, Request, Response

from pgengine import query
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import PolicyName
from pgengine_server.api.services import UseServices

router = APIRouter(tags=["policies"], responses=documented(404, 409))


class Answer(query.Answer):
    """`action` and `log_prob` answer one observation; `actions` and `log_probs` a batch.

    A deployment that logs adds `decision_id` and `propensity`. `policy_ids` has the policy of each row of a batch.
    """

    policy_id: str
    policy_ids: NotRequired[list[str]]
    decision_id: NotRequired[str]
    decision_ids: NotRequired[list[str]]


_EXAMPLES = {
    "One observation": {"observation": [0.0, 0.1, 0.0, -0.1]},
    "A batch, sampled": {"observations": [[0, 0.1, 0, -0.1], [0, -0.1, 0, 0.1]], "deterministic": False, "seed": 1},
}


@router.post("/v1/policies/{policy}/act", response_model=Answer, **takes(query.Query, _EXAMPLES))
async def act(policy: PolicyName, request: Request, services: UseServices) -> Response:
    """Actions for one observation or a batch, in the environment's own units."""
    answer = await services.inference.act(policy, await services.bodies.json(request))
    return Response(orjson.dumps(answer), media_type="application/json")
