"""What the API knows about environments, learnt from the probe and kept."""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache
from starlette.concurrency import run_in_threadpool

from pgengine.envs import catalogue
from pgengine.envs.catalogue import EnvironmentInfo, EnvironmentSpec
from pgengine.errors import InvalidInput, Problem
from pgengine_server import errands
from pgengine_server.settings import Settings

Outcome = EnvironmentInfo | InvalidInput


class Environments:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known = LRUCache[str, asyncio.Task[list[Outcome]]](256)
        self._all: asyncio.Task[dict[str, Outcome]] | None = None
        self._probes = asyncio.Semaphore(4)

    async def describe(self, spec: EnvironmentSpec) -> EnvironmentInfo:
        """Raises InvalidInput. A failure is not kept: the next request tries again."""
        key = await run_in_threadpool(lambda: hashlib.sha256(spec.model_dump_json().encode()).hexdigest())
        if key not in self._known:
            self._known[key] = asyncio.create_task(self._describe([spec]))
        try:
            (outcome,) = await self._known[key]
            if isinstance(outcome, InvalidInput):
                raise outcome
        except Exception:
            self._known.pop(key, None)
            raise
        return outcome

    async def all(self) -> dict[str, Outcome]:
        """Every environment as registered. The first call builds each one."""
        if self._all is None or (self._all.done() and self._all.exception()):
            self._all = asyncio.create_task(self._describe_all())
        return await self._all

    async def _describe_all(self) -> dict[str, Outcome]:
        listed = await self._probe([]) if self._settings.env_modules else []
        ids = listed[0] if listed else catalogue.environment_ids()
        return dict(zip(ids, await self._describe([EnvironmentSpec(id=each) for each in ids]), strict=True))

    async def _describe(self, specs: Sequence[EnvironmentSpec]) -> list[Outcome]:
        ours = [spec for spec in specs if self._runs_only_our_code(spec.id)]
        outcomes = {spec.id: await run_in_threadpool(_describe_here, spec) for spec in ours}
        while rest := [spec for spec in specs if spec.id not in outcomes]:
            lines = await self._probe(rest)
            if not lines:
                outcomes |= {spec.id: self._lost("importing PGENGINE_ENV_MODULES") for spec in rest}
                break
            outcomes |= {spec.id: _outcome(line) for spec, line in zip(rest, lines[1:], strict=False)}
            if len(lines) <= len(rest):
                outcomes[rest[len(lines) - 1].id] = self._lost("building it")
        return [outcomes[spec.id] for spec in specs]

    def _runs_only_our_code(self, environment_id: str) -> bool:
        is_surely_unknown = not self._settings.env_modules and environment_id not in catalogue.environment_ids()
        return is_surely_unknown or catalogue.is_compiled(environment_id)

    def _lost(self, activity: str) -> InvalidInput:
        seconds = self._settings.probe_seconds
        return InvalidInput.of("environment", f"{activity} crashed or took over {seconds:g} s; see the server's log")

    async def _probe(self, specs: Sequence[EnvironmentSpec]) -> list[Any]:
        """The lines that the probe wrote before it finished or died."""
        task = {
            "modules": self._settings.env_modules,
            "seconds": self._settings.probe_seconds,
            "specs": [spec.model_dump(mode="json") for spec in specs],
        }
        async with self._probes:
            with errands.start("pgengine_server.probe", task) as errand:
                while errand.process.poll() is None:
                    await asyncio.sleep(0.02)
                return errand.answers()


def _describe_here(spec: EnvironmentSpec) -> Outcome:
    try:
        return catalogue.describe(spec)
    except InvalidInput as error:
        return error


def _outcome(line: dict[str, Any]) -> Outcome:
    if "info" in line:
        return EnvironmentInfo.model_validate(line["info"])
    return InvalidInput(*(Problem(**problem) for problem in line["problems"]))
