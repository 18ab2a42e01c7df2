"""An episode for people to watch, or a finite policy's table, made in a process that is kept within limits."""

import subprocess
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import orjson
import psutil

from pgengine.errors import InvalidInput
from pgengine_server import children, errands
from pgengine_server.settings import Settings
from pgengine_server.store import Database, blobs, queries
from pgengine_server.store.queries import Request
from pgengine_server.worker.memory_guard import MemoryGuard

_NO_DISPLAY = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


def play(db: Database, settings: Settings, request: Request) -> Mapping[str, Any]:
    """The query is {request}, a PlayRequest, and for a table also {objective}."""
    # Both end before the caller gives up: first the episode, then, if it does not, the process.
    allowed = settings.inference_timeout_seconds
    seconds, deadline = allowed / 3, time.monotonic() + allowed * 0.8
    task = orjson.loads(request.query) | {"modules": settings.env_modules, "seconds": seconds}

    def attempt() -> dict[str, Any] | str:
        """The answer, or else how the process ended."""
        policy = blobs.stream(db, request.checkpoint_id)
        with (
            errands.start("pgengine_server.worker.player_main", task, policy, _NO_DISPLAY) as errand,
            closing(MemoryGuard(psutil.Process(errand.process.pid), settings.max_job_memory_bytes)) as guard,
        ):
            try:
                status = errand.process.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                raise _refusal("hung, or is too slow for PGENGINE_INFERENCE_TIMEOUT_SECONDS") from None
            if guard.killed_at:
                raise _refusal("took more memory than PGENGINE_MAX_JOB_MEMORY_BYTES")
            return queries.answer_in(replies[0]) if (replies := errand.answers()) else children.fate(status)

    if not isinstance(outcome := attempt(), str):
        return outcome
    if task["request"]["render"]:  # graphics libraries abort where there is no display
        task["request"]["render"] = False
        if not isinstance(unseen := attempt(), str):
            return unseen | {"no_frames_reason": f"while drawing, the environment {outcome}"}
    raise _refusal(outcome)


def _refusal(what: str) -> InvalidInput:
    return InvalidInput.of("environment", f"it {what}")
