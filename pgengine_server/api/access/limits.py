"""How fast a key may call, and how many requests may stay open. Each API process counts for itself."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pgengine_server.api.access.keyring import FRESH_SECONDS, Keyring
from pgengine_server.store.keys import Key


class Rates:
    """The generic cell rate algorithm: one number for each key, which may spend a second's worth at once."""

    def __init__(self, default: float) -> None:
        self._default = default
        self._paid_until: dict[str, float] = {}

    def of(self, key: Key) -> float:
        return key.rate or self._default

    def delay(self, key: Key) -> float:
        """Seconds until the key may call. If 0, this call has been counted."""
        now, cost = time.monotonic(), 1 / self.of(key)
        debt = max(self._paid_until.get(key.id, 0) - now, 0)
        if (early := debt - max(1 - cost, 0)) > 0:
            return early
        self._paid_until[key.id] = now + debt + cost
        return 0


class Revoked(Exception):
    """The key of an open request is no longer good."""


class OpenRequests:
    """Streams, sockets and waits, each of which ends when its key does."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._tokens: dict[asyncio.Timeout, bytes] = {}
        self._watcher: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._tokens)

    @asynccontextmanager
    async def holding(self, token: bytes) -> AsyncIterator[None]:
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            async with asyncio.timeout(None) as end:
                self._tokens[end] = token
                yield
        except TimeoutError as error:
            raise (Revoked() if end.expired() else error) from None
        finally:
            del self._tokens[end]

    async def _watch(self) -> None:
        while self._tokens:
            await asyncio.sleep(FRESH_SECONDS)
            ended = {token for token in set(self._tokens.values()) if not await self._keyring.find(token)}
            for end, token in self._tokens.items():
                if token in ended and not end.expired():
                    end.reschedule(0)
