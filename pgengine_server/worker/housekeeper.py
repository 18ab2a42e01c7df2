"""When a worker tidies the database."""

import time

from pgengine_server.settings import Settings
from pgengine_server.store import Database, datasets, housekeeping

_REST_SECONDS = 300
_SHIFT_SECONDS = 0.25


class Housekeeper:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._settings, self._due = db, settings, 0.0

    def look(self) -> None:
        """Works for a moment at each sweep while there is a backlog, and rarely otherwise."""
        began = time.monotonic()
        if began >= self._due:
            self._due = began + _REST_SECONDS
            while housekeeping.tidy(self._db, self._settings):
                if time.monotonic() - began > _SHIFT_SECONDS:
                    self._due = 0
                    break
        datasets.purge(self._db)
        self._db.shrink()
