"""Playing a simulator on this machine for a job on the server."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict, Unpack, cast

from pgengine_client import gymnasium_bridge
from pgengine_client.connection import RETRY_PAUSE, path_of
from pgengine_client.errors import ApiError
from pgengine_client.jobs import Jobs
from pgengine_client.resources import Job, JobOptions


class Simulator(TypedDict):
    number: int
    copies: int
    steps: int
    connected_at: str
    seen_at: str


class Simulators(Jobs):
    def simulate(
        self, env: Any, algorithm: str = "ppo", *, job_id: str | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Train in a Gymnasium environment, or a vector of them, that runs here. Returns once the job has succeeded.

        Submits a job for the environment's spaces, unless `job_id` names one to join.
        """
        copies = gymnasium_bridge.Copies(env)
        step = copies.reset(None if job_id else options.get("seed"))
        job_id = job_id or self.submit(copies.described(), algorithm, **options)["id"]
        while not (answer := self.step(job_id, step))["done"]:
            step = copies.step(answer["actions"]) | {"state": answer["state"]}
        return self._succeed(job_id)

    def step(self, job_id: str, step: Mapping[str, Any]) -> dict[str, Any]:
        """One exchange with a remote job. Waits for as long as its learner is behind, queued or paused."""
        while True:
            try:
                return cast(dict[str, Any], self._send("POST", path_of("jobs", job_id, "step"), step).json())
            except ApiError as error:
                if error.status not in (502, 503, 504):
                    raise
            time.sleep(RETRY_PAUSE)

    def simulators(self, job_id: str) -> Iterator[Simulator]:
        """Those that have ever connected, newest first."""
        return self._pages(path_of("jobs", job_id, "simulators"))
