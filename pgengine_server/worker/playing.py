"""An episode for people to watch, or a finite policy's table, made in a process that is kept within limits."""

import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import psutil

from pgengine.errors import InvalidInput
from pgengine_server import children
from pgengine_server.settings import Settings
from pgengine_server.store import blobs, queries
from pgengine_server.store.queries import Request
from pgengine_server.worker.answering import Answering

_NO_DISPLAY = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


def play(means: Answering, request: Request) -> Mapping[str, Any]:
    """The query is {request}, a PlayRequest, and for a table also {objective}."""
    settings, allowed = means.settings, means.settings.inference_timeout_seconds
    # Both end before the caller gives up: first the episode, then, if it does not, the process.
    seconds, deadline = allowed / 3, time.monotonic() + allowed * 0.8
    task = orjson.loads(request.query) | {"modules": settings.env_modules, "seconds": seconds}
    with tempfile.TemporaryDirectory(prefix="pgengine-") as name:
        folder = Path(name)
        with (folder / "policy").open("wb") as file:
            file.writelines(blobs.stream(means.db, request.checkpoint_id))
        crash = _run(settings, folder, task, deadline)
        # Graphics libraries abort where there is no display.
        if crash and task["request"]["render"]:
            task["request"]["render"] = False
            if not _run(settings, folder, task, deadline):
                return _reply(folder) | {"no_frames_reason": f"while drawing, the environment {crash}"}
        if crash:
            raise InvalidInput.of("environment", f"it {crash}")
        return _reply(folder)


def _run(settings: Settings, folder: Path, task: dict[str, Any], deadline: float) -> str | None:
    """How the process ended, if it did so without an answer."""
    (folder / "task").write_bytes(orjson.dumps(task))
    child = children.start("pgengine_server.worker.player_main", folder, env=_NO_DISPLAY, stdout=2)
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                status = child.wait(0.1)
                return None if status == 0 and (folder / "answer").exists() else children.fate(status)
            with suppress(psutil.Error):
                if psutil.Process(child.pid).memory_info().rss > settings.max_job_memory_bytes:
                    raise InvalidInput.of("environment", "it took more memory than PGENGINE_MAX_JOB_MEMORY_BYTES")
        raise InvalidInput.of("environment", "it hung, or is too slow for PGENGINE_INFERENCE_TIMEOUT_SECONDS")
    finally:
        children.kill(child)


def _reply(folder: Path) -> dict[str, Any]:
    return queries.unpack((folder / "answer").read_bytes())
