"""Keeping a large query's arithmetic from holding up every other request."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


async def compute(is_quick: bool, work: Callable[..., T], *arguments: Any) -> T:
    """On the event loop, or else on one of asyncio's threads: Starlette's may all wait for a database that hangs."""
    return work(*arguments) if is_quick else await asyncio.to_thread(work, *arguments)
