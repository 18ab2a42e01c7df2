"""The errand that plays one episode or solves one table. Its file is the policy."""

import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

from pgengine.analysis import table
from pgengine.envs import catalogue
from pgengine.episodes import PlayRequest, play
from pgengine.errors import InvalidInput
from pgengine.objective import Objective
from pgengine.policy import Policy
from pgengine.validation import Model
from pgengine_server import errands


def _answer(task: dict[str, Any], policy: Policy) -> Model:
    catalogue.import_modules(task["modules"])
    request = PlayRequest.model_validate(task["request"])
    assert request.environment
    if "objective" in task:
        return table.compare(policy, request.environment, Objective(*task["objective"]))
    return play(policy, request, task["seconds"])


def _reply(task: dict[str, Any], policy: bytes) -> Iterator[object]:
    try:
        yield {"answer": _answer(task, Policy.from_bytes(policy)).model_dump(mode="json")}
    except InvalidInput as error:
        yield errands.refusal(error)
    except Exception as error:
        traceback.print_exc()
        yield errands.refusal(InvalidInput.of("environment", f"it raised {error!r:.500}"))


main = partial(errands.perform, _reply)
