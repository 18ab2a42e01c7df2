"""Calls with `wait`, which answer once something has ended."""

import asyncio
from collections.abc import Coroutine
from typing import Annotated, Any

from fastapi import Query, Request

Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for it to end.")]


async def unless_abandoned(request: Request, waiting: Coroutine[Any, Any, object]) -> None:
    """Until `waiting` is over or the caller has hung up. The request's body is lost."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.create_task(waiting), asyncio.create_task(hang_up())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
