"""The process that plays one episode or solves one table, so that no environment can hang or crash a worker.

Its argument is a folder with the files `task` and `policy`, to which it adds `answer`.
"""

import os
import sys
import traceback
from pathlib import Path
from typing import Any

import orjson

from pgengine.analysis import table
from pgengine.envs import catalogue
from pgengine.episodes import PlayRequest, play
from pgengine.errors import InvalidInput, Problem
from pgengine.objective import Objective
from pgengine.policy import Policy
from pgengine.validation import Model
from pgengine_server import children


def _answer(task: dict[str, Any], policy: Policy) -> Model:
    catalogue.import_modules(task["modules"])
    request = PlayRequest.model_validate(task["request"])
    assert request.environment
    if "objective" in task:
        return table.compare(policy, request.environment, Objective(*task["objective"]))
    return play(policy, request, task["seconds"])


def main(folder: Path) -> None:
    children.end_with_parent()
    task, policy = orjson.loads((folder / "task").read_bytes()), Policy.from_bytes((folder / "policy").read_bytes())
    reply: dict[str, Any]
    try:
        reply = {"answer": _answer(task, policy).model_dump(mode="json")}
    except InvalidInput as error:
        reply = {"problems": error.problems}
    except Exception as error:
        traceback.print_exc()
        reply = {"problems": [Problem("environment", f"it raised {error!r:.500}")]}
    (folder / "answer").write_bytes(orjson.dumps(reply))
    os._exit(0)  # without waiting for threads that an environment left behind


if __name__ == "__main__":
    main(Path(sys.argv[1]))
