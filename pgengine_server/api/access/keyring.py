"""The keys, all held in memory, so that no request costs a query and all go on working while the database is away."""

import asyncio
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

from pgengine_server.settings import Settings
from pgengine_server.store import Database, Unavailable, keys
from pgengine_server.store.keys import Key

log = logging.getLogger(__name__)

FRESH_SECONDS = 1.0  # after this, a request sets off a reading; after twice this, it waits for one
_PATIENCE_SECONDS = 1  # for a database that hangs
_GAP_SECONDS = 0.2  # between readings, however many unknown keys come
_ANYONE = Key("anyone", "", ("admin",))
_STORED = keys.PREFIX.encode()


class Keyring:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        token = settings.admin_key.encode()
        self._own = {keys.digest(token): Key("environment", "", ("admin",))} if token else {}
        self._keys = self._own
        self._version = 0
        self.locked = bool(token)
        """Whether requests need a key. It is never undone."""
        self._reader = ThreadPoolExecutor(1)
        self._reading = Future[None]()
        self._reading.set_result(None)
        self._began = self._tried = time.monotonic()
        self._load()

    async def find(self, token: bytes) -> Key | None:
        digest = keys.digest(token) if token else ""  # a hash's timing tells nothing of the token
        now = time.monotonic()
        if now - self._tried > FRESH_SECONDS and digest not in self._own:
            self._read()
            if now - self._tried > 2 * FRESH_SECONDS:
                await self._await_reading()
        if digest not in self._keys and token.startswith(_STORED):  # it may have been made this instant
            await self._await_reading()
            await asyncio.sleep(self._began + _GAP_SECONDS - time.monotonic())
            if self._began < now:
                self._read()
            await self._await_reading()
        return self._keys.get(digest) if self.locked else _ANYONE

    def close(self) -> None:
        self._reader.shutdown(wait=False)

    def _read(self) -> None:
        if self._reading.done():
            self._began = time.monotonic()
            self._reading = self._reader.submit(self._try)

    async def _await_reading(self) -> None:
        if not self._reading.done() and (left := self._began + _PATIENCE_SECONDS - time.monotonic()) > 0:
            await asyncio.wait([asyncio.wrap_future(self._reading)], timeout=left)

    def _try(self) -> None:
        try:
            self._load()
        except Unavailable:
            pass
        except Exception:
            log.exception("could not read the API keys")
        self._tried = time.monotonic()

    def _load(self) -> None:
        if (version := keys.version(self._db)) != self._version:
            self._keys = {key.digest: key for key in keys.every(self._db) if not key.revoked_at} | self._own
            self._version, self.locked = version, True
